"""Reinforcement-learning losses for TensorFlow, with the names and numbers of trfl.

Sequences are time-major: T is time, B the batch, A the actions and K the value heads. A `_tm1`
argument belongs to the state that a transition leaves and a `_t` argument to where it arrives.
`pcont` and `pcontinues` are the discount, which is 0 where the episode terminated.

`weights` marks real steps with 1 and padding with 0. A padded step gives zeros, gets no gradient
and cuts every trace, so the step before it bootstraps from the value of its own successor.
"""

from greenroom.losses.action_value_ops import (
    double_qlearning,
    persistent_qlearning,
    qlambda,
    qlearning,
    qv_learning,
    sarsa,
    sarsa_lambda,
    sarse,
)
from greenroom.losses.base_ops import LossOutput, assert_rank_and_shape_compatibility, best_effort_shape
from greenroom.losses.clipping_ops import huber_loss
from greenroom.losses.continuous_retrace_ops import (
    retrace_from_action_log_probs,
    retrace_from_importance_weights,
)
from greenroom.losses.discrete_policy_gradient_ops import (
    discrete_policy_entropy_loss,
    discrete_policy_gradient,
    discrete_policy_gradient_loss,
    sequence_advantage_actor_critic_loss,
)
from greenroom.losses.dist_value_ops import (
    categorical_dist_double_qlearning,
    categorical_dist_qlearning,
    categorical_dist_td_learning,
)
from greenroom.losses.distribution_ops import factorised_kl_gaussian, l2_project
from greenroom.losses.dpg_ops import dpg
from greenroom.losses.indexing_ops import batched_index
from greenroom.losses.normalization_ops import masked_mean, masked_moments, normalize
from greenroom.losses.periodic_ops import periodically
from greenroom.losses.pixel_control_ops import pixel_control_loss, pixel_control_rewards
from greenroom.losses.policy_gradient_ops import (
    policy_entropy_loss,
    policy_gradient,
    policy_gradient_loss,
    sequence_a2c_loss,
)
from greenroom.losses.policy_ops import epsilon_greedy
from greenroom.losses.ppo_ops import clipped_ppo_loss
from greenroom.losses.rescaling_ops import signed_hyperbolic, signed_parabolic
from greenroom.losses.retrace_ops import retrace, retrace_core
from greenroom.losses.sequence_ops import multistep_forward_view, n_step_returns, scan_discounted_sum
from greenroom.losses.target_update_ops import periodic_target_update, update_target_variables
from greenroom.losses.value_ops import (
    generalized_lambda_returns,
    multi_baseline_td_lambda,
    qv_max,
    td_lambda,
    td_learning,
)
from greenroom.losses.vtrace_ops import vtrace_from_importance_weights, vtrace_from_logits

__all__ = [
    "LossOutput",
    "assert_rank_and_shape_compatibility",
    "batched_index",
    "best_effort_shape",
    "categorical_dist_double_qlearning",
    "categorical_dist_qlearning",
    "categorical_dist_td_learning",
    "clipped_ppo_loss",
    "discrete_policy_entropy_loss",
    "discrete_policy_gradient",
    "discrete_policy_gradient_loss",
    "double_qlearning",
    "dpg",
    "epsilon_greedy",
    "factorised_kl_gaussian",
    "generalized_lambda_returns",
    "huber_loss",
    "l2_project",
    "masked_mean",
    "masked_moments",
    "multi_baseline_td_lambda",
    "multistep_forward_view",
    "n_step_returns",
    "normalize",
    "periodic_target_update",
    "periodically",
    "persistent_qlearning",
    "pixel_control_loss",
    "pixel_control_rewards",
    "policy_entropy_loss",
    "policy_gradient",
    "policy_gradient_loss",
    "qlambda",
    "qlearning",
    "qv_learning",
    "qv_max",
    "retrace",
    "retrace_core",
    "retrace_from_action_log_probs",
    "retrace_from_importance_weights",
    "sarsa",
    "sarsa_lambda",
    "sarse",
    "scan_discounted_sum",
    "sequence_a2c_loss",
    "sequence_advantage_actor_critic_loss",
    "signed_hyperbolic",
    "signed_parabolic",
    "td_lambda",
    "td_learning",
    "update_target_variables",
    "vtrace_from_importance_weights",
    "vtrace_from_logits",
]
