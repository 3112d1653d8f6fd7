import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import assert_close


def td_loss(values, rewards):
    return losses.td_learning(values, rewards, tf.ones_like(values), values).loss


def test_a_wrong_rank_names_the_function_the_argument_and_both_shapes():
    with pytest.raises(ValueError) as error:
        td_loss(tf.zeros([3]), tf.zeros([3, 1]))
    assert str(error.value) == "td_learning: r_t has shape [3, 1], expected [B=3]; v_tm1 has shape [3]"


@pytest.mark.parametrize("shape", [[2], [3], [2, 1], [2, 3, 1]])
def test_lambda_is_a_scalar_or_has_every_step(shape):
    steps = tf.zeros([2, 3])
    with pytest.raises(ValueError, match="td_lambda: lambda_ has shape"):
        losses.td_lambda(steps, steps, steps, steps[0], tf.zeros(shape))


@pytest.mark.parametrize(
    ("jit_compile", "message"),
    [(False, r"td_learning: r_t has shape.*\[1\].*v_tm1 has shape.*\[3\]"), (True, r"td_learning\.r_t")],
)
def test_a_size_that_tracing_cannot_see_is_checked_when_it_runs(jit_compile, message):
    function = tf.function(td_loss, input_signature=[tf.TensorSpec([None])] * 2, jit_compile=jit_compile)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        function(tf.zeros([3]), tf.zeros([1]))


def test_an_unknown_rank_is_taken_from_the_signature():
    function = tf.function(td_loss, input_signature=[tf.TensorSpec(None)] * 2)
    assert_close(function([5.0], [2.0]), [2])


def test_lists_arrays_variables_and_flags_take_the_first_dtype():
    values = tf.Variable([1.0], dtype=tf.float64)
    loss, _ = losses.td_learning(values, [0.1], tf.constant([True]), np.array([2], np.float32))
    assert_close(loss, [0.5 * 1.1**2], tolerance=1e-15)


def test_tensors_of_two_precisions_are_refused():
    with pytest.raises(TypeError, match="td_learning: r_t is float64"):
        td_loss(tf.zeros([3]), tf.zeros([3], tf.float64))


def test_float_actions_are_refused():
    with pytest.raises(TypeError, match="batched_index: indices must hold integers"):
        losses.batched_index([[1.0]], [0.0])


def test_best_effort_shape_is_static_where_it_can_be():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def rows(matrix):
        rows, columns = losses.best_effort_shape(matrix, with_rank=2)
        assert isinstance(columns, int)
        return rows

    assert rows(tf.zeros([5, 3])) == 5


def test_assert_rank_and_shape_compatibility():
    losses.assert_rank_and_shape_compatibility([tf.zeros([2, 3]), np.ones([2, 3])], 2)
    for tensors in ([], [tf.zeros([2])], [tf.zeros([2, 3]), tf.zeros([2, 1])]):
        with pytest.raises(ValueError, match="assert_rank_and_shape_compatibility"):
            losses.assert_rank_and_shape_compatibility(tensors, 2)
