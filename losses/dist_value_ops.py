"""Categorical distributional losses (Bellemare et al., 2017).

Each projects the distribution of r_t + pcont_t * atoms_t onto `atoms_tm1`, and returns the
cross-entropy [B] of the prediction with that `target` [B, M], which gets no gradient. `atoms_tm1` is
[M] and `atoms_t` is [N]. Logits end in the axis of their atoms; `a_tm1`, `r_t` and `pcont_t` are [B].
"""

import math
from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.distribution_ops import l2_project
from greenroom.losses.indexing_ops import expectation, pick
from greenroom.losses.masking import keep


class Extra(NamedTuple):
    target: tf.Tensor


@no_autograph
def categorical_dist_qlearning(
    atoms_tm1: TensorLike,
    logits_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_q_t: TensorLike,
    name: str = "CategoricalDistQLearning",
) -> LossOutput:
    """Bootstraps from the action of highest mean. Logits are [B, A, atoms], all -inf if illegal."""
    with checked("categorical_dist_qlearning", name) as check:
        logits_tm1 = _taken_logits(check, logits_q_tm1, a_tm1)
        logits_q_t = check.floats("logits_q_t", logits_q_t, "BAN")
        means = tf.reduce_sum(tf.nn.softmax(logits_q_t) * check.floats("atoms_t", atoms_t, "N"), -1)
        means = keep(tf.reduce_max(logits_q_t, -1) != -math.inf, means, fill=-math.inf)
        logits_t = pick(logits_q_t, tf.argmax(means, -1, tf.int32), axis=1)
        return _cross_entropy(check, atoms_tm1, logits_tm1, r_t, pcont_t, atoms_t, logits_t)


@no_autograph
def categorical_dist_double_qlearning(
    atoms_tm1: TensorLike,
    logits_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_q_t: TensorLike,
    q_t_selector: TensorLike,
    name: str = "CategoricalDistDoubleQLearning",
) -> LossOutput:
    """Bootstraps from the action that is best by `q_t_selector` [B, A]. Logits are [B, A, atoms]."""
    with checked("categorical_dist_double_qlearning", name) as check:
        logits_tm1 = _taken_logits(check, logits_q_tm1, a_tm1)
        best_action = tf.argmax(check.floats("q_t_selector", q_t_selector, "BA"), -1, tf.int32)
        logits_t = pick(check.floats("logits_q_t", logits_q_t, "BAN"), best_action, axis=1)
        return _cross_entropy(check, atoms_tm1, logits_tm1, r_t, pcont_t, atoms_t, logits_t)


@no_autograph
def categorical_dist_td_learning(
    atoms_tm1: TensorLike,
    logits_v_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_v_t: TensorLike,
    name: str = "CategoricalDistTDLearning",
) -> LossOutput:
    """Bootstraps from the distribution of the next state's value. Logits are [B, atoms]."""
    with checked("categorical_dist_td_learning", name) as check:
        logits_tm1 = check.floats("logits_v_tm1", logits_v_tm1, "BM")
        logits_t = check.floats("logits_v_t", logits_v_t, "BN")
        return _cross_entropy(check, atoms_tm1, logits_tm1, r_t, pcont_t, atoms_t, logits_t)


def _taken_logits(check: Arguments, logits_q_tm1: TensorLike, a_tm1: TensorLike) -> tf.Tensor:
    return pick(
        check.floats("logits_q_tm1", logits_q_tm1, "BAM"), check.integers("a_tm1", a_tm1, "B"), axis=1
    )


def _cross_entropy(
    check: Arguments,
    atoms_tm1: TensorLike,
    logits_tm1: tf.Tensor,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_t: tf.Tensor,
) -> LossOutput:
    r_t, pcont_t = check.floats("r_t", r_t, "B"), check.floats("pcont_t", pcont_t, "B")
    moved_atoms = r_t[:, None] + pcont_t[:, None] * check.floats("atoms_t", atoms_t, "N")
    # A terminal state may have no legal action, and so no distribution. Any other does as well there.
    probs = tf.nn.softmax(keep(pcont_t != 0, logits_t))
    target = tf.stop_gradient(l2_project(moved_atoms, probs, check.floats("atoms_tm1", atoms_tm1, "M")))
    return LossOutput(-expectation(target, tf.nn.log_softmax(logits_tm1)), Extra(target))
