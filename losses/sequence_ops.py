"""Discounted sums and multi-step returns over time-major sequences."""

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.masking import Mask, bootstrapping, both, followed, keep, shift
from greenroom.losses.scan import backward_scan, discounted


@no_autograph
def scan_discounted_sum(
    sequence: TensorLike,
    decay: TensorLike,
    initial_value: TensorLike,
    reverse: bool = False,
    sequence_lengths: TensorLike | None = None,
    back_prop: bool = True,
    name: str = "scan_discounted_sum",
) -> tf.Tensor:
    """Returns y[t] = sequence[t] + decay[t] * y[t - 1], or y[t + 1] with `reverse`.

    Args:
        sequence: [T, B, ...], or [T].
        decay: shaped as `sequence`; an axis after B may have size 1.
        initial_value: [B, ...], the y before the first step that the scan takes.
        sequence_lengths: [B]. Later rows give 0, and a reverse scan starts at the last real row.
        back_prop: whether gradients pass.
    """
    with checked("scan_discounted_sum", name) as check:
        sequence = check.floats("sequence", sequence, "TB*", "T")
        batched = sequence.shape.rank > 1
        decay = check.floats("decay", decay, "TB~" if batched else "T")
        initial_value = check.floats("initial_value", initial_value, "B*" if batched else "")
        valid = _within_lengths(check, sequence_lengths, sequence)
        sequence, decay = keep(valid, sequence), keep(valid, decay)
        if not reverse:
            # Flipped, the padding comes first, where it changes nothing.
            sequence, decay, valid = sequence[::-1], decay[::-1], None
        opening = keep(~followed(valid, sequence), decay)
        sums = backward_scan(sequence + discounted(opening, initial_value), decay)
        sums = sums if reverse else sums[::-1]
        return sums if back_prop else tf.stop_gradient(sums)


@no_autograph
def multistep_forward_view(
    rewards: TensorLike,
    pcontinues: TensorLike,
    state_values: TensorLike,
    lambda_: TensorLike,
    back_prop: bool = True,
    sequence_lengths: TensorLike | None = None,
    name: str = "multistep_forward_view_op",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns the λ-returns G[t] = r[t] + p[t] * ((1 - λ[t]) * v[t] + λ[t] * G[t + 1]), as [T, B].

    The last real step bootstraps fully from its own v.

    Args:
        rewards, pcontinues: [T, B].
        state_values: [T, B]; row t is the value of the state that step t arrives in.
        lambda_: scalar or [T, B].
        back_prop: whether gradients pass.
        sequence_lengths: [B]; later rows are padding.
        weights: [T, B], 0 for padding.
    """
    with checked("multistep_forward_view", name) as check:
        rewards = check.floats("rewards", rewards, "TB")
        pcontinues = check.floats("pcontinues", pcontinues, "TB")
        state_values = check.floats("state_values", state_values, "TB")
        lambda_ = check.floats("lambda_", lambda_, "", "TB")
        valid = both(check.mask("weights", weights, "TB"), _within_lengths(check, sequence_lengths, rewards))
        returns = lambda_returns(rewards, pcontinues, state_values, lambda_, valid)
        return returns if back_prop else tf.stop_gradient(returns)


@no_autograph
def n_step_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    next_values: TensorLike,
    n: int,
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns n discounted rewards plus the discounted value after them, as [T, B] without gradient.

    Near the end of the sequence and before padding, a return takes the steps that remain.

    Args:
        rewards, pcontinues: [T, B].
        next_values: [T, B]; row t is the value of the state that step t arrives in.
        n: a positive Python integer.
        weights: [T, B], 0 for padding.
    """
    with checked("n_step_returns") as check:
        check.require(n >= 1, f"n must be at least 1, not {n}")
        rewards = check.floats("rewards", rewards, "TB")
        pcontinues = check.floats("pcontinues", pcontinues, "TB")
        next_values = check.floats("next_values", next_values, "TB")
        valid = check.mask("weights", weights, "TB")
        returns, _ = _lambda_recurrence(rewards, pcontinues, next_values, 0.0, valid)
        terms, decay = _lambda_recurrence(rewards, pcontinues, next_values, 1.0, valid)
        # Lengthens the one-step returns by n - 1 steps, taken in powers of two.
        extra_steps = int(min(n, rewards.shape[0] or n)) - 1
        for stride in (2**bit for bit in range(extra_steps.bit_length())):
            if extra_steps & stride:
                returns = terms + discounted(decay, shift(returns, stride))
            terms += discounted(decay, shift(terms, stride))
            decay = discounted(decay, shift(decay, stride))
        return tf.stop_gradient(returns)


def lambda_returns(
    rewards: tf.Tensor, pcontinues: tf.Tensor, next_values: tf.Tensor, lambda_: TensorLike, valid: Mask
) -> tf.Tensor:
    """`multistep_forward_view` for checked tensors, which may have more axes after [T, B]."""
    return backward_scan(*_lambda_recurrence(rewards, pcontinues, next_values, lambda_, valid))


def _lambda_recurrence(
    rewards: tf.Tensor, pcontinues: tf.Tensor, next_values: tf.Tensor, lambda_: TensorLike, valid: Mask
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the terms and the decay for which the λ-return is G[t] = term[t] + decay[t] * G[t + 1]."""
    next_values = keep(bootstrapping(valid, pcontinues), next_values)
    pcontinues = keep(valid, pcontinues)
    decay = keep(followed(valid, rewards), pcontinues * lambda_)
    return keep(valid, rewards) + discounted(pcontinues - decay, next_values), decay


def _within_lengths(check: Arguments, sequence_lengths: TensorLike | None, sequence: tf.Tensor) -> Mask:
    if sequence_lengths is None:
        return None
    check.require(sequence.shape.rank > 1, "sequence_lengths needs a sequence with a batch axis")
    lengths = check.integers("sequence_lengths", sequence_lengths, "B")
    return tf.range(tf.shape(sequence)[0])[:, None] < lengths
