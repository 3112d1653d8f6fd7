from math import inf, log, nan

import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import assert_close, gradient


def test_batched_index_ignores_its_neighbours_and_gives_zero_out_of_range():
    values = [[1.0, -inf], [nan, 4.0], [5.0, 6.0], [7.0, 8.0]]
    assert_close(losses.batched_index(values, [0, 1, 2, -1], keepdims=True), [[1], [4], [0], [0]])
    assert_close(gradient(lambda row: losses.batched_index(row, 1), [1.0, 2.0]), [0, 1])


def test_huber_loss_has_a_clipped_gradient():
    errors = [-5.0, -2.0, 0.0, 1.0, 3.0]
    assert_close(losses.huber_loss(errors, 2), [8, 2, 0, 0.5, 4])
    assert_close(gradient(lambda x: losses.huber_loss(x, 2), errors), [-2, -2, 0, 1, 2])
    with pytest.raises(ValueError, match="quadratic_linear_boundary"):
        losses.huber_loss(errors, -1)


def test_rescaling_follows_its_formula_and_keeps_its_slope_at_zero():
    assert_close(losses.signed_hyperbolic([-8.0, 0.0, 3.0], 0.01), [-2.08, 0, 1.03])
    assert_close(gradient(losses.signed_hyperbolic, [0.0, -inf]), [0.501, 1])
    assert_close(gradient(losses.signed_parabolic, [0.0, -inf]), [1 / 0.501, 1])


@pytest.mark.parametrize("epsilon", [0, 1e-3, 1])
def test_rescaling_inverts_to_float32_precision_at_every_size(epsilon):
    values = np.float32(np.outer([-1, 1], [*np.logspace(-12, 12, 49), 0, inf]))
    np.testing.assert_allclose(
        losses.signed_parabolic(losses.signed_hyperbolic(values, epsilon), epsilon), values, rtol=2e-6
    )


def test_gaussian_kl_splits_into_means_and_covariances():
    expected = ([0.5 * (1 / 4 + 4)], [log(2) + 1 / 8 - 1 / 2])
    first, second = np.array([[0.0, 1.0]]), np.array([[1.0, 3.0]])
    assert_close(
        losses.factorised_kl_gaussian(first, [[1, 1]], second, [[2, 1]], both_diagonal=True), expected
    )
    # A change of coordinates fills the covariances and leaves the divergence as it is.
    mix = np.array([[1.0, 2.0], [-1.0, 0.5]])
    covariances = [[mix @ np.diag(variances) @ mix.T] for variances in ([1, 1], [4, 1])]
    mixed = (first @ mix.T, np.array(covariances[0]), second @ mix.T, np.array(covariances[1]))
    assert_close(losses.factorised_kl_gaussian(*mixed), expected)


def test_masked_statistics_keep_the_axes_that_the_weights_lack():
    values, weights = [[[1.0, 10.0], [nan, inf]], [[3.0, 30.0], [5.0, 20.0]]], [[1, 0], [1, 1]]
    assert_close(losses.masked_moments(values, weights), ([3, 20], [8 / 3, 200 / 3]))
    assert_close(losses.masked_mean(values, weights, axis=0), [[2, 20], [5, 20]])
    assert_close(losses.masked_mean(values, weights, axis=(0, 1, -1)), 11.5)
    assert_close(losses.normalize(values, weights, axis=0), [[[-1, -1], [0, 0]], [[1, 1], [0, 0]]])
    assert_close(losses.normalize([[1.0, 1.0], [3.0, 3.0]]), [[-1, -1], [1, 1]])


def test_no_real_entries_give_zeros():
    assert_close(losses.masked_moments([nan, 1.0], [0, 0]), (0, 0))
    assert_close(losses.normalize([nan, 1.0], [0, 0]), [0, 0])
    assert_close(gradient(lambda values: losses.normalize(values, [0, 0]), [nan, 1.0]), [0, 0])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_moments_are_accurate_far_from_zero(jit_compile):
    values = np.float32(1e6 + np.random.default_rng(0).normal(size=50_000))
    moments = tf.function(losses.masked_moments, jit_compile=jit_compile)(values, np.ones_like(values))
    assert_close(moments, (np.float64(values).mean(), np.float64(values).var()), 1e-4)


def test_normalize_does_not_blow_up_rounding_errors_of_a_constant():
    assert_close(losses.normalize(np.full(1000, 0.1, np.float32)), np.zeros(1000))
