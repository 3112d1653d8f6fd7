from math import inf, log

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from greenroom import losses

from .calls import assert_close

VALUES = [[9.0, 2.0, 1.0], [3.0, 3.0, 0.0], [1.0, 2.0, 3.0]]
EPSILON = [[0.2], [0.3], [0.5]]
LEGAL = [[False, True, True], [True, True, True], [False, False, False]]
PROBS = [[0, 0.9, 0.1], [0.45, 0.45, 0.1], [0, 0, 0]]


def test_illegal_actions_get_nothing_and_ties_share():
    assert_close(losses.epsilon_greedy(VALUES, EPSILON, LEGAL).probs, PROBS)


def test_without_a_mask_minus_infinity_is_illegal():
    assert_close(losses.epsilon_greedy([-inf, 1.0, 0.0], 0.5).probs, [0, 0.75, 0.25])


def test_samples_follow_the_probabilities():
    tf.random.set_seed(0)
    policy = losses.epsilon_greedy(VALUES[:2], EPSILON[:2], LEGAL[:2])
    actions = policy.sample(20_000)
    assert_close(np.eye(3)[actions].mean(0), PROBS[:2], tolerance=0.01)
    assert np.isfinite(policy.log_prob(actions)).all()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_graph_of_unknown_batch_can_sample(jit_compile):
    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64)], jit_compile=jit_compile)
    def act(values):
        return losses.epsilon_greedy(values, 0.0).sample()

    assert_close(act(np.eye(3)[[2, 0]]), [2, 0])


def test_the_other_methods_of_a_distribution():
    policy = losses.epsilon_greedy([[0.0, 1.0, -inf]], 0.5)
    assert_close(policy.mode(), [1])
    assert_close(policy.entropy(), [-0.25 * log(0.25) - 0.75 * log(0.75)])
    assert_close(losses.policy_gradient(policy, [0], [2.0]), [2 * log(4)])


def test_an_epsilon_for_each_row_needs_its_own_axis():
    with pytest.raises(ValueError, match=r"epsilon_greedy: epsilon has shape \[3\]"):
        losses.epsilon_greedy(VALUES, [0.2, 0.3, 0.5])


@pytest.mark.parametrize("batch", [3, None])
def test_the_probabilities_convert_to_litert_builtins(batch):
    signature = [tf.TensorSpec([batch, 3]), tf.TensorSpec([batch, 1]), tf.TensorSpec([batch, 3], tf.bool)]

    @tf.function(input_signature=signature)
    def probs(values, epsilon, legal):
        return losses.epsilon_greedy(values, epsilon, legal).probs

    converter = tf.lite.TFLiteConverter.from_concrete_functions([probs.get_concrete_function()], tf.Module())
    run = Interpreter(model_content=converter.convert()).get_signature_runner()
    [result] = run(values=np.float32(VALUES), epsilon=np.float32(EPSILON), legal=np.array(LEGAL)).values()
    assert_close(result, PROBS)
