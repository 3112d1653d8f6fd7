"""Cases of the value losses that are small enough to work out on paper."""

from math import inf, log

import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import assert_close, gradient

# Action 1, of value 2, earns 1 and goes on with a discount of one half.
STEP = {"q_tm1": [[1.0, 2.0, -inf]], "a_tm1": [1], "r_t": [1.0], "pcont_t": [0.5]}
Q_T = [[8.0, 4.0, -inf]]


@pytest.mark.parametrize(
    ("loss", "successor", "target"),
    [
        (losses.qlearning, {"q_t": Q_T}, 5),
        (losses.double_qlearning, {"q_t_value": Q_T, "q_t_selector": [[0.0, 1.0, -inf]]}, 3),
        (losses.persistent_qlearning, {"q_t": Q_T, "action_gap_scale": 0.25}, 4.5),
        (losses.persistent_qlearning, {"q_t": [[8.0, -inf, 0.0]]}, 5),
        (losses.sarsa, {"q_t": Q_T, "a_t": [1]}, 3),
        (losses.sarse, {"q_t": Q_T, "probs_a_t": [[0.5, 0.5, 0.0]], "debug": True}, 4),
        (losses.qv_learning, {"v_t": [10.0]}, 6),
        (losses.qlearning, {"q_t": [[-inf] * 3], "pcont_t": [0.0]}, 1),
    ],
)
def test_one_step_targets_beside_an_illegal_action(loss, successor, target):
    result = loss(**STEP | successor)
    assert_close((result.loss, *result.extra[:2]), ([0.5 * (target - 2) ** 2], [target], [target - 2]))
    slope = gradient(lambda q: loss(**STEP | successor | {"q_tm1": q}).loss, STEP["q_tm1"])
    assert_close(slope, [[0, 2 - target, 0]])


def test_state_value_targets():
    assert_close(losses.td_learning([2.0], [1.0], [0.5], [8.0]), ([4.5], ([5], [3])))
    assert_close(losses.qv_max([2.0], [1.0], [0.5], Q_T), ([4.5], ([5], [3])))


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="action_gap_scale"):
        losses.persistent_qlearning(**STEP, q_t=Q_T, action_gap_scale=1.5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not sum to 1"):
        losses.sarse(**STEP, q_t=Q_T, probs_a_t=[[0.5, 0.4, 0.0]], debug=True)
    with pytest.raises(ValueError, match="n must be at least 1"):
        losses.n_step_returns([[1.0]], [[1.0]], [[1.0]], 0)


def test_a_time_limit_bootstraps_from_the_final_observation_and_a_termination_does_not():
    values = [[0.0, 0.0], [0.0, 0.0], [10.0, np.nan], [0.0, 0.0]]
    pcontinues = [[0.5, 0.5], [0.5, 0.0], [0.5, 0.5], [0.5, 0.5]]
    weights = [[1, 1], [1, 1], [0, 0], [1, 1]]
    _, extra = losses.td_lambda(values, np.ones([4, 2]), pcontinues, [2.0, 2.0], weights=weights)
    assert_close(extra.discounted_returns, [[4, 1.5], [6, 1], [0, 0], [2, 2]])


def test_sequence_lengths_never_bootstrap_from_padding():
    returns = losses.multistep_forward_view(
        [[1.0], [2.0], [np.nan]], [[0.5]] * 3, [[8.0], [16.0], [np.nan]], 0.5, sequence_lengths=[2]
    )
    assert_close(returns, [[5.5], [10], [0]])


def test_back_prop_false_stops_gradients():
    ones = tf.ones([2, 1])
    assert gradient(lambda x: losses.multistep_forward_view(x, x, x, 0.5, back_prop=False), ones) is None
    assert gradient(lambda x: losses.scan_discounted_sum(x, x, x[0], back_prop=False), ones) is None


@pytest.mark.parametrize("fixed_target", [True, False])
def test_retrace_passes_over_an_action_that_the_target_policy_rules_out(fixed_target):
    def retrace(policy):
        qs, actions, ones = [[[4.0, -inf]]] * 2, [[0], [0]], [[1.0], [1.0]]
        return losses.retrace_core(1.0, qs, actions, ones, ones, policy, ones, qs, [[1], [1]], fixed_target)

    policy = [[[1.0, 0.0]]] * 2
    assert_close(retrace(policy), ([[0.5], [0.5]], ([[0], [0]], [[5], [5]])))
    slope = gradient(lambda policy: retrace(policy).loss, policy)
    assert slope is None if fixed_target else np.isfinite(slope).all()


def test_retrace_does_not_read_the_action_after_the_last_step():
    ones = [[1.0]]
    loss, _ = losses.retrace_core(1.0, [ones], [[0]], ones, ones, [ones], [[np.nan]], [ones], [[-1]])
    assert_close(loss, [[0.5]])


def test_l2_project_shares_mass_between_uneven_atoms_and_clips():
    assert_close(losses.l2_project([[-5, 0.5, 1.5, 7]], [[0.1, 0.2, 0.4, 0.3]], [0, 1, 3]), [[0.2, 0.4, 0.4]])


def test_categorical_losses_move_and_project_the_right_distribution():
    atoms, low, high, illegal = [0.0, 1.0, 2.0], [0.0, -inf, -inf], [-inf, -inf, 0.0], [-inf] * 3
    step = ([0.5], [0.5], atoms)
    prediction = [log(0.25), log(0.25), log(0.5)]
    from_high, from_low = ([1.5 * log(2)], ([[0, 0.5, 0.5]],)), ([2 * log(2)], ([[0.5, 0.5, 0]],))
    assert_close(losses.categorical_dist_td_learning(atoms, [prediction], *step, [high]), from_high)
    q_step = (atoms, [[illegal, prediction, low]], [1], *step, [[illegal, low, high]])
    assert_close(losses.categorical_dist_qlearning(*q_step), from_high)
    assert_close(losses.categorical_dist_double_qlearning(*q_step, [[-inf, 1.0, 0.0]]), from_low)


def test_a_terminal_state_needs_no_distribution():
    loss, extra = losses.categorical_dist_td_learning(
        [0.0, 1.0], [[-inf, 0.0]], [1.0], [0.0], [0.0, 1.0], [[-inf, -inf]]
    )
    assert_close((loss, extra.target), ([0], [[0, 1]]))


def test_pixel_control_rewards_average_channels_and_cells_and_drop_leftover_pixels():
    frames = np.zeros([2, 1, 2, 5, 2], np.uint8)
    frames[0, 0, 0, 0] = [8, 16]
    frames[1, 0, :, 4] = 255
    assert_close(losses.pixel_control_rewards(frames, 2), [[[[3, 0]]]])


def test_pixel_control_applies_a_crop_with_no_lower_bound():
    frames = np.reshape([0.0, 0.0, 4.0, 100.0], [2, 1, 2, 1])
    values = np.reshape([1.0, 2.0, 6.0, 4.0], [2, 1, 1, 1, 2])
    loss, extra = losses.pixel_control_loss(frames, [[1]], values, 1, 0.5, 0.25, crop_height_dim=(None, 1))
    assert_close((loss, extra.pseudo_rewards), ([0.5 * (1 + 3 - 2) ** 2], [[[[1]]]]))
