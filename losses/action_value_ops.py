"""Losses for action values.

Each regresses q_tm1[a_tm1] on a target that gets no gradient, and returns half the squared error
with the extras `target` and `td_error`. In the one-step losses, action values and probabilities
are [B, A] and everything else is [B]. The λ losses put a time axis in front.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.indexing_ops import expectation, pick
from greenroom.losses.regression import TDExtra, regress
from greenroom.losses.sequence_ops import lambda_returns
from greenroom.losses.value_ops import one_step_return

QExtra = TDExtra


class DoubleQExtra(NamedTuple):
    target: tf.Tensor
    td_error: tf.Tensor
    best_action: tf.Tensor


@no_autograph
def qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    name: str = "QLearning",
) -> LossOutput:
    """The target is r_t + pcont_t * max q_t."""
    with checked("qlearning", name) as check:
        taken = taken_value(check, q_tm1, a_tm1)
        v_t = tf.reduce_max(check.floats("q_t", q_t, "BA"), -1)
        return regress(taken, one_step_return(check, r_t, pcont_t, v_t))


@no_autograph
def double_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t_value: TensorLike,
    q_t_selector: TensorLike,
    name: str = "DoubleQLearning",
) -> LossOutput:
    """The target is r_t + pcont_t * q_t_value[best_action], with best_action = argmax q_t_selector."""
    with checked("double_qlearning", name) as check:
        taken = taken_value(check, q_tm1, a_tm1)
        best_action = tf.argmax(check.floats("q_t_selector", q_t_selector, "BA"), -1, tf.int32)
        v_t = pick(check.floats("q_t_value", q_t_value, "BA"), best_action)
        loss, extra = regress(taken, one_step_return(check, r_t, pcont_t, v_t))
        return LossOutput(loss, DoubleQExtra(extra.target, extra.td_error, best_action))


@no_autograph
def persistent_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    action_gap_scale: float = 0.5,
    name: str = "PersistentQLearning",
) -> LossOutput:
    """The target is r_t + pcont_t * ((1 - α) * max q_t + α * q_t[a_tm1]), with α = `action_gap_scale`.

    Where a_tm1 cannot be repeated, which a q_t of -inf says, the target is that of `qlearning`.
    """
    with checked("persistent_qlearning", name) as check:
        check.require_between("action_gap_scale", action_gap_scale, 0, 1)
        taken = taken_value(check, q_tm1, a_tm1)
        q_t = check.floats("q_t", q_t, "BA")
        gap_scale = check.floats("action_gap_scale", action_gap_scale, "")
        best, repeated = tf.reduce_max(q_t, -1), pick(q_t, check.integers("a_tm1", a_tm1, "B"))
        v_t = tf.where(repeated == -math.inf, best, best + gap_scale * (repeated - best))
        return regress(taken, one_step_return(check, r_t, pcont_t, v_t))


@no_autograph
def sarsa(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    a_t: TensorLike,
    name: str = "Sarsa",
) -> LossOutput:
    """The target is r_t + pcont_t * q_t[a_t]."""
    with checked("sarsa", name) as check:
        taken = taken_value(check, q_tm1, a_tm1)
        v_t = pick(check.floats("q_t", q_t, "BA"), check.integers("a_t", a_t, "B"))
        return regress(taken, one_step_return(check, r_t, pcont_t, v_t))


@no_autograph
def sarse(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    probs_a_t: TensorLike,
    debug: bool = False,
    name: str = "Sarse",
) -> LossOutput:
    """The target is r_t + pcont_t * Σ probs_a_t * q_t. `debug` asserts that each row sums to 1."""
    with checked("sarse", name) as check:
        taken = taken_value(check, q_tm1, a_tm1)
        probs = check.floats("probs_a_t", probs_a_t, "BA")
        if debug:
            totals = tf.reduce_sum(probs, -1)
            message = "sarse: probs_a_t does not sum to 1"
            with tf.control_dependencies(
                [tf.Assert(tf.reduce_all(abs(totals - 1) < 1e-5), [message, totals])]
            ):
                probs = tf.identity(probs)
        v_t = expectation(probs, check.floats("q_t", q_t, "BA"))
        return regress(taken, one_step_return(check, r_t, pcont_t, v_t))


@no_autograph
def qv_learning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    v_t: TensorLike,
    name: str = "QVLearning",
) -> LossOutput:
    """The target is r_t + pcont_t * v_t, for state values that are learned apart."""
    with checked("qv_learning", name) as check:
        taken = taken_value(check, q_tm1, a_tm1)
        return regress(taken, one_step_return(check, r_t, pcont_t, check.floats("v_t", v_t, "B")))


@no_autograph
def qlambda(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    lambda_: TensorLike,
    name: str = "GeneralizedQLambda",
    weights: TensorLike | None = None,
) -> LossOutput:
    """The target is the λ-return over max q_t. `lambda_` is scalar or [T, B], and the loss is [T, B].

    A constant λ gives Peng's Q(λ). A λ of 0 wherever the next action is not greedy gives Watkins's.
    """
    with checked("qlambda", name) as check:
        taken = taken_value(check, q_tm1, a_tm1, "TB")
        v_t = tf.reduce_max(check.floats("q_t", q_t, "TBA"), -1)
        return _lambda_loss(check, taken, r_t, pcont_t, v_t, lambda_, weights)


@no_autograph
def sarsa_lambda(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    a_t: TensorLike,
    lambda_: TensorLike,
    name: str = "SarsaLambda",
    weights: TensorLike | None = None,
) -> LossOutput:
    """The target is the λ-return over q_t[a_t]. `lambda_` is scalar or [T, B], and the loss is [T, B].

    The step before padding bootstraps from its own q_t[a_t], so that a_t must be a real choice.
    """
    with checked("sarsa_lambda", name) as check:
        taken = taken_value(check, q_tm1, a_tm1, "TB")
        v_t = pick(check.floats("q_t", q_t, "TBA"), check.integers("a_t", a_t, "TB"))
        return _lambda_loss(check, taken, r_t, pcont_t, v_t, lambda_, weights)


def taken_value(check: Arguments, q_tm1: TensorLike, a_tm1: TensorLike, batch: str = "B") -> tf.Tensor:
    return pick(check.floats("q_tm1", q_tm1, batch + "A"), check.integers("a_tm1", a_tm1, batch))


def _lambda_loss(
    check: Arguments,
    taken: tf.Tensor,
    r_t: TensorLike,
    pcont_t: TensorLike,
    v_t: tf.Tensor,
    lambda_: TensorLike,
    weights: TensorLike | None,
) -> LossOutput:
    r_t = check.floats("r_t", r_t, "TB")
    pcont_t = check.floats("pcont_t", pcont_t, "TB")
    lambda_ = check.floats("lambda_", lambda_, "", "TB")
    valid = check.mask("weights", weights, "TB")
    return regress(taken, lambda_returns(r_t, pcont_t, v_t, lambda_, valid), valid)
