"""Reinforcement-learning losses for TensorFlow, with the names and numbers of trfl.

Sequences are time-major: T is time, B the batch, A the actions and K the value heads. A `_tm1`
argument belongs to the state that a transition leaves and a `_t` argument to where it arrives.
`pcont` and `pcontinues` are the discount, which is 0 where the episode terminated.

`weights` marks real steps with 1 and padding with 0. A padded step gives zeros, gets no gradient
and cuts every trace, so the step before it bootstraps from the value of its own successor.
"""

from greenroom.losses.base_ops import LossOutput, assert_rank_and_shape_compatibility, best_effort_shape
from greenroom.losses.normalization_ops import masked_mean, masked_moments, normalize
from greenroom.losses.ppo_ops import clipped_ppo_loss
from greenroom.losses.sequence_ops import multistep_forward_view, n_step_returns, scan_discounted_sum
from greenroom.losses.value_ops import (
    generalized_lambda_returns,
    multi_baseline_td_lambda,
    qv_max,
    td_lambda,
    td_learning,
)

__all__ = [
    "LossOutput",
    "assert_rank_and_shape_compatibility",
    "best_effort_shape",
    "clipped_ppo_loss",
    "generalized_lambda_returns",
    "masked_mean",
    "masked_moments",
    "multi_baseline_td_lambda",
    "multistep_forward_view",
    "n_step_returns",
    "normalize",
    "qv_max",
    "scan_discounted_sum",
    "td_lambda",
    "td_learning",
]
