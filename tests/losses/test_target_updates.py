import keras
import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import assert_close

MODES = {"eager": lambda function: function, "graph": tf.function, "xla": tf.function(jit_compile=True)}


@pytest.mark.parametrize("variable", [tf.Variable, keras.Variable])
def test_hard_and_soft_updates(variable):
    targets = [variable(np.float64([np.nan]), dtype="float64"), variable(np.int32(0), dtype="int32")]
    losses.update_target_variables(targets, [variable(np.float64([4]), dtype="float64"), np.int32(7)])
    assert_close([target.numpy() for target in targets], [[4], 7], 0)
    losses.update_target_variables(targets, [np.float64([14]), np.int32(9)], tau=0.1)
    assert_close([target.numpy() for target in targets], [[5], 9], 1e-15)


def test_a_bad_update_changes_nothing():
    targets = [tf.Variable(0.0), tf.Variable([0.0, 0.0])]
    for sources, tau, message in [
        ([tf.ones([]), tf.ones([1])], 1.0, r"source_variables\[1\] has shape \[1\].*\[2\]"),
        ([tf.ones([])], 1.0, "2 target and 1 source"),
        ([tf.ones([]), tf.ones([2])], 0.0, "tau must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            losses.update_target_variables(targets, sources, tau)
    assert targets[0].numpy() == 0


@pytest.mark.parametrize("mode", MODES)
def test_a_periodic_update_runs_on_the_first_call_and_every_third_after(mode):
    target, counter = keras.Variable(0.0), tf.Variable(3, dtype=tf.int64)
    update = MODES[mode](lambda source: losses.periodic_target_update([target], [source], 3, counter=counter))
    history = [(bool(update(tf.constant(float(step)))), float(target.numpy())) for step in range(1, 6)]
    assert history == [(True, 1), (False, 1), (False, 1), (True, 4), (False, 4)]


@pytest.mark.parametrize(("period", "runs"), [(None, 0), (0, 0), (1, 4), (2, 2)])
def test_periodically_counts_its_calls(period, runs):
    calls, counter = [], tf.Variable(1)
    for _ in range(4):
        losses.periodically(lambda: calls.append(1), period, counter)
    assert len(calls) == runs


def test_eager_calls_cannot_be_counted_without_a_counter():
    with pytest.raises(ValueError, match="needs a counter"):
        losses.periodically(lambda: None, 3)


def test_a_tensorflow_1_graph_gets_its_own_counter():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        runs = tf.Variable(0)
        step = losses.periodically(lambda: runs.assign_add(1), 2)
        session.run(tf.compat.v1.global_variables_initializer())
        assert [session.run(step) for _ in range(3)] == [True, False, True]
        assert session.run(runs) == 2
