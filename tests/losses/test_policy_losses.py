"""Cases of the policy losses that are small enough to work out on paper."""

from math import inf, log, pi

import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import Normal, assert_close, gradient

COIN = [[[0.0, -inf, 0.0]]]  # One step of a fair choice between two legal actions.


def test_entropy_counts_only_legal_actions():
    assert_close(losses.discrete_policy_entropy_loss(tf.constant(COIN)), ([[-log(2)]], ([[log(2)]],)))
    assert_close(
        gradient(lambda logits: losses.discrete_policy_entropy_loss(logits).loss, COIN), [[[0, 0, 0]]]
    )


def test_normalised_entropy_is_a_share_of_the_maximum_over_all_heads():
    loss, extra = losses.discrete_policy_entropy_loss(
        {"a": tf.zeros([2]), "b": tf.zeros([3])}, normalise=True
    )
    assert_close((loss, extra.entropy), (-1, log(6)))
    assert losses.discrete_policy_entropy_loss(tf.zeros([1]), normalise=True).loss == 0


def test_the_policy_gradient_raises_the_taken_action_and_leaves_illegal_ones():
    def loss(logits):
        return losses.discrete_policy_gradient_loss(logits, [[2]], [[4.0]])

    assert_close(loss(tf.constant(COIN)), [4 * log(2)])
    assert_close(gradient(loss, COIN), [[[2, 0, -2]]])


def test_vtrace_from_logits_beside_illegal_actions():
    def vtrace(logits):
        return losses.vtrace_from_logits(
            [[[-inf, -inf, 0.0]]], logits, [[2]], [[0.5]], [[1.0]], [[2.0]], [10.0]
        )

    assert_close(vtrace(COIN), ([[4]], [[2]], [[-log(2)]], [[0]], [[-log(2)]]))
    assert_close(gradient(lambda logits: vtrace(logits).target_action_log_probs, COIN), [[[-0.5, 0, 0.5]]])


def test_log_probs_from_logits_and_actions():
    assert_close(losses.vtrace_ops.log_probs_from_logits_and_actions(COIN, [[2]]), [[-log(2)]])


def test_actor_critic_adds_its_terms_over_nested_heads():
    logits = {"move": tf.zeros([2, 1, 2]), "turn": (tf.zeros([2, 1, 3]),)}
    actions = {"move": [[0], [1]], "turn": ([[2], [0]],)}
    loss, extra = losses.sequence_advantage_actor_critic_loss(
        logits,
        [[1.0], [2.0]],
        actions,
        [[1.0], [2.0]],
        [[1.0], [1.0]],
        [5.0],
        entropy_cost=0.1,
        baseline_cost=0.5,
    )
    assert_close(extra, ([2 * log(6)], [-0.2 * log(6)], [18.5], [12 * log(6)], [[7], [5]], [[8], [7]]))
    assert_close(loss, [18.5 + 11.8 * log(6)])


def test_a2c_for_distributions():
    step = ([Normal(tf.zeros([1, 1]))] * 2, [[1.0]], [[[0.0]], [[2.0]]], [[4.0]], [[0.0]], [9.0])
    loss, extra = losses.sequence_a2c_loss(*step)
    assert extra.entropy is None and extra.entropy_loss is None
    assert_close(loss, [4.5 + 3 * (2 + log(2 * pi))])
    _, extra = losses.sequence_a2c_loss(
        *step, entropy_cost=0.1, entropy_scale_op=lambda heads: 1 / len(heads)
    )
    assert_close(extra.entropy_loss, [-0.05 * (1 + log(2 * pi))])


def test_actions_must_be_nested_and_shaped_as_the_policy_is():
    logits, actions = tf.zeros([1, 1, 2]), tf.zeros([1, 1], tf.int32)
    with pytest.raises(ValueError, match="actions is not nested as policy_logits is"):
        losses.discrete_policy_gradient_loss({"move": logits}, {"turn": actions}, [[1.0]])
    with pytest.raises(ValueError, match=r"actions\['move'\] has shape \[1\]"):
        losses.discrete_policy_gradient_loss({"move": logits}, {"move": actions[0]}, [[1.0]])


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [(1.1, 2, -2.2, -2.2), (1.5, 2, -2.4, 0), (0.5, 2, -1, -1), (1.5, -2, 3, 3), (0.5, -2, 1.6, 0)],
)
def test_ppo_stops_only_the_moves_that_have_gone_far_enough(ratio, advantage, loss, slope):
    def ppo(log_probs):
        return losses.clipped_ppo_loss(log_probs, [-1.0], [advantage])

    assert_close(ppo([log(ratio) - 1]), ([loss], ([ratio], [abs(ratio - 1) > 0.2], [ratio - 1 - log(ratio)])))
    assert_close(gradient(lambda log_probs: ppo(log_probs).loss, [log(ratio) - 1]), [slope])


def test_ppo_survives_a_ratio_that_overflows_and_a_clip_above_one():
    assert_close(gradient(lambda x: losses.clipped_ppo_loss(x, [-200.0], [1.0]).loss, [0.0]), [0])
    assert_close(losses.clipped_ppo_loss([log(0.1)], [0.0], [-1.0], clip=2.0).loss, [0.1])


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize(
    ("clipping", "dqda"),
    [({}, [3, -4]), ({"dqda_clipping": 1}, [1, -1]), ({"dqda_clipping": 1, "clip_norm": True}, [0.6, -0.8])],
)
def test_dpg_moves_the_action_uphill_and_not_the_critic(mode, dtype, clipping, dqda):
    critic = tf.Variable([3, -4], dtype=dtype)

    def step(actions):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(actions)
            values = tf.reduce_sum(critic * actions, -1)
            loss, _ = losses.dpg(values, actions, **clipping, tape=None if mode == "graph" else tape)
        return loss, tape.gradient(loss, [actions, critic], unconnected_gradients="zero")

    if mode != "eager":
        step = tf.function(
            step,
            input_signature=[tf.TensorSpec([None, 2], dtype)],
            jit_compile=mode == "xla",
            autograph=False,
        )
    assert_close(
        step(tf.constant([[1e9, 0]], dtype)), ([0.5 * np.sum(np.square(dqda))], [-np.array([dqda]), [0, 0]])
    )


def test_dpg_says_what_is_wrong():
    actions = tf.ones([3, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(actions)
        values = tf.reduce_sum(actions, -1)
    with pytest.raises(ValueError, match="needs the tape"):
        losses.dpg(values, actions)
    with pytest.raises(ValueError, match="does not depend on a_max"):
        losses.dpg(tf.ones([3]), actions, tape=tape)
    with pytest.raises(ValueError, match="must be positive"):
        losses.dpg(values, actions, 0, tape=tape)
    with pytest.raises(ValueError, match=r"dpg: q_max has shape \[1\].*a_max has shape \[3, 2\]"):
        losses.dpg(values[:1], actions, tape=tape)
