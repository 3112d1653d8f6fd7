"""Pixel control, the auxiliary task of UNREAL (Jaderberg et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput, best_effort_shape
from greenroom.losses.indexing_ops import pick
from greenroom.losses.masking import Mask, keep, pad_rank
from greenroom.losses.regression import regress
from greenroom.losses.sequence_ops import lambda_returns


class PixelControlExtra(NamedTuple):
    spatial_loss: tf.Tensor
    pseudo_rewards: tf.Tensor


@no_autograph
def pixel_control_rewards(observations: TensorLike, cell_size: int) -> tf.Tensor:
    """Returns the mean absolute change of each square cell from one frame to the next.

    `observations` is [T + 1, B, H, W, ...] and the result is [T, B, H // cell_size, W // cell_size].
    """
    with checked("pixel_control_rewards") as check:
        return _cell_changes(check, check.floats("observations", observations, "SBHW*"), cell_size, None)


@no_autograph
def pixel_control_loss(
    observations: TensorLike,
    actions: TensorLike,
    action_values: TensorLike,
    cell_size: int,
    discount_factor: TensorLike,
    scale: TensorLike,
    crop_height_dim: Sequence[int | None] = (None, None),
    crop_width_dim: Sequence[int | None] = (None, None),
    weights: TensorLike | None = None,
) -> LossOutput:
    """Q-learning of each cell's `pixel_control_rewards`, with returns that run to the end of the sequence.

    Args:
        observations: [T + 1, B, H, W, ...]. Integers are cast but not rescaled.
        actions: [T, B].
        action_values: [T + 1, B, rows, columns, A], for the cells of the cropped frame.
        cell_size: the side of a cell in pixels.
        discount_factor: scalar or [T, B].
        scale: a scalar factor on the rewards.
        crop_height_dim, crop_width_dim: the (start, stop) of the pixels to use; either may be None.
        weights: [T, B], 0 for padding.

    Returns:
        The loss [B], which sums `spatial_loss`. That and `pseudo_rewards` are [T, B, rows, columns].
    """
    with checked("pixel_control_loss") as check:
        action_values = check.floats("action_values", action_values, "SBRCA")
        observations = check.floats("observations", observations, "SBHW*")
        next_values = check.floats("action_values[1:]", action_values[1:], "TBRCA")
        actions = check.integers("actions", actions, "TB")
        discounts = check.floats("discount_factor", discount_factor, "", "TB")
        valid = check.mask("weights", weights, "TB")
        cropped = observations[:, :, slice(*crop_height_dim), slice(*crop_width_dim)]
        rewards = check.floats("scale", scale, "") * _cell_changes(check, cropped, cell_size, valid)
        rewards = check.floats("the grid of cells in observations", rewards, "TBRC")
        discounts = pad_rank(tf.broadcast_to(discounts, tf.shape(actions)), 4)
        returns = lambda_returns(rewards, discounts, tf.reduce_max(next_values, -1), 1.0, valid)
        spatial_loss, _ = regress(pick(action_values[:-1], actions), returns, valid)
        return LossOutput(tf.reduce_sum(spatial_loss, [0, 2, 3]), PixelControlExtra(spatial_loss, rewards))


def _cell_changes(check: Arguments, frames: tf.Tensor, cell_size: int, valid: Mask) -> tf.Tensor:
    check.require(cell_size >= 1, f"cell_size must be at least 1, not {cell_size}")
    changes = tf.abs(keep(valid, frames[1:] - frames[:-1]))
    changes = tf.reduce_mean(changes, list(range(4, frames.shape.rank)))
    length, batch, height, width = best_effort_shape(changes)
    rows, columns = height // cell_size, width // cell_size
    whole_cells = changes[:, :, : rows * cell_size, : columns * cell_size]
    return tf.reduce_mean(
        tf.reshape(whole_cells, [length, batch, rows, cell_size, columns, cell_size]), [3, 5]
    )
