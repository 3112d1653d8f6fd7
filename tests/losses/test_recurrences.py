"""Every recurrence against a plain loop, and the estimators against each other."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom import losses

from .calls import assert_close, gradient

HEADS, ACTIONS = 2, 3
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


@st.composite
def rollouts(draw, padded=True):
    """Float64 steps with terminations and, if `padded`, padding. `values` and `qs` have T + 1 rows."""
    length, batch = draw(st.integers(1, 80)), draw(st.integers(1, 3))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    steps, states = (length, batch), (length + 1, batch)
    return SimpleNamespace(
        rng=rng,
        rewards=rng.normal(size=steps),
        discounts=rng.uniform(0.5, 1, steps) * (rng.random(steps) >= draw(st.sampled_from([0, 0.2]))),
        lambdas=rng.random(steps),
        log_rhos=rng.normal(size=steps),
        weights=1.0 * (rng.random(steps) >= draw(st.sampled_from([0.2, 0] if padded else [0]))),
        values=rng.normal(size=states),
        qs=rng.normal(size=(*states, ACTIONS)),
        actions=rng.integers(ACTIONS, size=states),
        policy=rng.dirichlet(np.ones(ACTIONS), states),
        behaviour=rng.uniform(0.1, 1, states),
    )


def backwards(weights, step):
    """Fills in the real steps from last to first. `later` is None where no real step follows."""
    result = np.zeros(weights.shape)
    for b in range(weights.shape[1]):
        later = None
        for t in reversed(range(len(weights))):
            later = step(t, b, later) if weights[t, b] else None
            result[t, b] = later or 0
    return result


def lambda_returns(rewards, discounts, next_values, lambdas, weights):
    def step(t, b, later):
        value, share = next_values[t, b], lambdas[t, b]
        return rewards[t, b] + discounts[t, b] * (
            value if later is None else (1 - share) * value + share * later
        )

    return backwards(weights, step)


def taken(values, actions):
    return np.take_along_axis(values, actions[..., None], -1)[..., 0]


def td_lambda(r, lambda_):
    return losses.td_lambda(r.values[:-1], r.rewards, r.discounts, r.values[-1], lambda_, weights=r.weights)


def vtrace(r, log_rhos, **options):
    return losses.vtrace_from_importance_weights(
        log_rhos, r.discounts, r.rewards, r.values[:-1], r.values[-1], weights=r.weights, **options
    )


def retrace_core(r):
    successors = (r.policy[1:], r.behaviour[1:], r.qs[1:], r.actions[1:])
    return losses.retrace_core(
        r.lambdas, r.qs[:-1], r.actions[:-1], r.rewards, r.discounts, *successors, weights=r.weights
    )


@seeded
@given(rollouts(), st.booleans())
def test_the_scan_matches_a_loop(r, reverse):
    length, batch = r.rewards.shape
    lengths = r.rng.integers(length + 1, size=batch)
    expected = np.zeros_like(r.rewards)
    for b in range(batch):
        total = r.values[0, b]
        for t in range(lengths[b])[:: -1 if reverse else 1]:
            expected[t, b] = total = r.rewards[t, b] + r.discounts[t, b] * total
    assert_close(
        losses.scan_discounted_sum(r.rewards, r.discounts, r.values[0], reverse, lengths), expected, 1e-12
    )


@pytest.mark.parametrize(("jit_compile", "device"), [(False, "CPU"), (True, "CPU"), (True, "GPU")])
def test_a_long_scan_and_its_gradient_are_geometric_series(jit_compile, device, monkeypatch):
    # The scan takes the form that it would on this device, wherever it then runs.
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: [SimpleNamespace(device_type=device)])
    length, decay = 10_000, 0.999
    series = (1 - decay ** np.arange(1, length + 1)) / (1 - decay)
    ones, decays = tf.ones([length], tf.float64), np.full(length, decay)
    scan = tf.function(lambda terms: losses.scan_discounted_sum(terms, decays, 0), jit_compile=jit_compile)
    # The tape stands outside the compiled function, so the gradient has to cross its boundary.
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(ones)
        sums = scan(ones)
    assert_close((sums, tape.gradient(sums, ones)), (series, series[::-1]), 1e-10)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_scan_has_first_and_second_derivatives_in_its_decay(jit_compile):
    @tf.function(jit_compile=jit_compile, autograph=False)
    def derivatives(decay):
        def power(decay):
            return losses.scan_discounted_sum(tf.zeros([12]), decay * tf.ones([12]), 1)[-1]

        return gradient(power, decay), gradient(lambda decay: gradient(power, decay), decay)

    assert_close(derivatives(tf.constant(0.9)), (12 * 0.9**11, 132 * 0.9**10))


def test_returns_compile_inside_a_loop():
    @tf.function(jit_compile=True)
    def fit(values):
        for _ in tf.range(3):
            with tf.GradientTape() as tape:
                tape.watch(values)
                loss, _ = losses.td_lambda(values, tf.ones([20, 1]), tf.ones([20, 1]), [0.0])
            values -= 0.5 * tape.gradient(loss, values)
        return values

    assert_close(fit(tf.zeros([20, 1]))[:, 0], 7 / 8 * np.arange(20, 0, -1))


@pytest.mark.parametrize("length", [3, 70])
def test_nan_does_not_cross_the_end_of_an_episode(length):
    rewards, discounts = np.ones([length, 1]), np.ones([length, 1])
    rewards[-1], discounts[-1], discounts[1] = np.nan, np.nan, 0
    assert_close(losses.multistep_forward_view(rewards, discounts, rewards, 0.5)[:2], [[2], [1]])


@seeded
@given(rollouts())
def test_td_lambda_matches_a_loop(r):
    returns = lambda_returns(r.rewards, r.discounts, r.values[1:], r.lambdas, r.weights)
    errors = r.weights * (returns - r.values[:-1])
    assert_close(td_lambda(r, r.lambdas), (0.5 * np.sum(errors**2, 0), (errors, returns)), 1e-12)


@seeded
@given(rollouts())
def test_lambda_zero_is_one_step_td(r):
    one_step = losses.td_learning(
        *(each.ravel() for each in (r.values[:-1], r.rewards, r.discounts, r.values[1:]))
    )
    errors = r.weights * one_step.extra.td_error.numpy().reshape(r.weights.shape)
    assert_close(td_lambda(r, 0).extra.temporal_differences, errors, 1e-12)


@seeded
@given(rollouts(padded=False))
def test_lambda_one_is_monte_carlo(r):
    payoffs = np.vstack([r.rewards, r.values[-1:]])
    returns = [
        payoffs[t] + np.sum(np.cumprod(r.discounts[t:], 0) * payoffs[t + 1 :], 0)
        for t in range(len(r.rewards))
    ]
    assert_close(td_lambda(r, 1).extra.discounted_returns, returns, 1e-12)


@seeded
@given(rollouts())
def test_one_baseline_is_td_lambda(r):
    values = r.values[..., None]
    loss, extra = losses.multi_baseline_td_lambda(
        values[:-1], r.rewards[..., None], r.discounts, values[-1], lambda_=0.7, weights=r.weights
    )
    assert_close(
        (loss, (extra.temporal_differences[..., 0], extra.discounted_returns[..., 0])),
        td_lambda(r, 0.7),
        1e-12,
    )


@seeded
@given(rollouts(), st.tuples(*[st.sampled_from([0, 1, 3])] * 3))
def test_each_baseline_has_its_own_discount_lambda_and_scale(r, ranks):
    shape = (*r.rewards.shape, HEADS)
    rewards, values = r.rng.normal(size=shape), r.rng.normal(size=(*r.values.shape, HEADS))
    per_head = [r.rng.random(shape[3 - rank :]) for rank in ranks]
    loss, extra = losses.multi_baseline_td_lambda(
        values[:-1], rewards, r.discounts, values[-1], *per_head, r.weights
    )
    for k in range(HEADS):
        discount, lambdas, scale = (np.broadcast_to(each, shape)[..., k] for each in per_head)
        returns = lambda_returns(
            rewards[..., k], r.discounts * discount, values[1:, :, k], lambdas, r.weights
        )
        assert_close(extra.discounted_returns[..., k], returns, 1e-12)
        assert_close(
            extra.head_losses[:, k],
            np.sum(0.5 * scale * r.weights * (returns - values[:-1, :, k]) ** 2, 0),
            1e-12,
        )
    assert_close(loss, np.sum(extra.head_losses, -1), 1e-12)


@seeded
@given(rollouts(), st.integers(1, 100))
def test_n_step_returns_match_a_loop(r, n):
    def n_step(t, b, steps):
        goes_on = steps > 1 and t + 1 < len(r.weights) and r.weights[t + 1, b]
        return r.rewards[t, b] + r.discounts[t, b] * (
            n_step(t + 1, b, steps - 1) if goes_on else r.values[t + 1, b]
        )

    expected = backwards(r.weights, lambda t, b, _: n_step(t, b, n))
    assert_close(losses.n_step_returns(r.rewards, r.discounts, r.values[1:], n, r.weights), expected, 1e-12)


@seeded
@given(rollouts())
def test_q_lambda_and_sarsa_lambda_match_a_loop(r):
    steps = (r.qs[:-1], r.actions[:-1], r.rewards, r.discounts, r.qs[1:])
    for result, next_values in [
        (losses.qlambda(*steps, r.lambdas, weights=r.weights), r.qs.max(-1)),
        (losses.sarsa_lambda(*steps, r.actions[1:], r.lambdas, weights=r.weights), taken(r.qs, r.actions)),
    ]:
        target = lambda_returns(r.rewards, r.discounts, next_values[1:], r.lambdas, r.weights)
        errors = r.weights * (target - taken(r.qs, r.actions)[:-1])
        assert_close(result, (0.5 * errors**2, (target, errors)), 1e-12)


@seeded
@given(rollouts())
def test_vtrace_matches_a_loop(r):
    rhos = np.exp(r.log_rhos)

    def step(t, b, later):
        delta = r.rewards[t, b] + r.discounts[t, b] * r.values[t + 1, b] - r.values[t, b]
        correction = (
            0 if later is None else r.discounts[t, b] * min(rhos[t, b], 1) * (later - r.values[t + 1, b])
        )
        return r.values[t, b] + min(rhos[t, b], 2) * delta + correction

    vs = backwards(r.weights, step)
    next_vs = np.vstack([np.where(r.weights, vs, r.values[:-1])[1:], r.values[-1:]])
    advantages = r.weights * rhos * (r.rewards + r.discounts * next_vs - r.values[:-1])
    assert_close(
        vtrace(r, r.log_rhos, clip_rho_threshold=2, clip_pg_rho_threshold=None), (vs, advantages), 1e-12
    )


@seeded
@given(rollouts())
def test_on_policy_vtrace_is_td_lambda_for_each_head(r):
    def per_head(array):
        return np.stack([array] * HEADS, -1)

    lambdas = r.rng.random(HEADS)
    vs, advantages = losses.vtrace_from_importance_weights(
        0 * r.log_rhos[..., None],
        *map(per_head, (r.discounts, r.rewards, r.values[:-1], r.values[-1])),
        weights=r.weights,
        lambda_=lambdas,
    )
    for k, lambda_ in enumerate(lambdas):
        assert_close((advantages[..., k], vs[..., k]), td_lambda(r, lambda_).extra, 1e-12)


@seeded
@given(rollouts())
def test_the_three_forms_of_retrace_match_a_loop(r):
    values, qs = np.sum(r.policy * r.qs, -1), taken(r.qs, r.actions)
    rhos = taken(r.policy, r.actions) / r.behaviour

    def step(t, b, later):
        correction = 0 if later is None else r.lambdas[t, b] * min(1, rhos[t + 1, b]) * (later - qs[t + 1, b])
        return r.rewards[t, b] + r.discounts[t, b] * (values[t + 1, b] + correction)

    def with_last_row(steps):
        return np.vstack([steps, np.full_like(steps[:1], np.nan)])

    target = backwards(r.weights, step)
    loss = 0.5 * r.weights * (target - qs[:-1]) ** 2
    core = retrace_core(r)
    assert_close((core.loss, core.extra.target), (loss, target), 1e-12)
    lambdas, rewards, discounts, weights = map(with_last_row, (r.lambdas, r.rewards, r.discounts, r.weights))
    whole = losses.retrace(
        lambdas, r.qs, r.qs, r.actions, rewards, discounts, r.policy, r.behaviour, weights=weights
    )
    assert_close(whole.loss, loss, 1e-12)
    continuous = losses.retrace_from_importance_weights(
        np.log(rhos[:-1]),
        r.discounts,
        r.rewards,
        qs[:-1],
        values[:-1],
        values[-1],
        r.lambdas,
        weights=r.weights,
    )
    assert_close(continuous.qs, target, 1e-12)


def test_retrace_converges_to_the_target_policys_values_from_off_policy_data():
    rng = np.random.default_rng(0)
    discount, length, batch = 0.9, 12, 64
    successor = np.array([[0, 1], [0, 2], [1, 2]])
    reward = np.array([[0.0, -1.0], [0.5, 0.0], [0.0, 2.0]])
    policy, behaviour = np.array([0.1, 0.9]), np.array([0.7, 0.3])

    def true_values(probs):
        transitions = (np.eye(3)[successor][..., None] * probs).reshape(6, 6)
        return np.linalg.solve(np.eye(6) - discount * transitions, reward.ravel()).reshape(3, 2)

    actions = rng.choice(2, (length + 1, batch), p=behaviour)
    states = [rng.integers(3, size=batch)]
    for row in actions[:-1]:
        states.append(successor[states[-1], row])
    states = np.array(states)
    visits = np.eye(6)[(2 * states + actions)[:-1].ravel()]

    q = np.zeros([3, 2])
    for _ in range(100):
        steps = (
            q[states[:-1]],
            actions[:-1],
            reward[states, actions][:-1],
            np.full((length, batch), discount),
        )
        successors = (np.tile(policy, (length, batch, 1)), behaviour[actions[1:]], q[states[1:]], actions[1:])
        target = losses.retrace_core(0.9, *steps, *successors).extra.target.numpy()
        q = (target.ravel() @ visits / visits.sum(0)).reshape(3, 2)
    assert_close(q, true_values(policy), 1e-3)
    assert np.abs(q - true_values(behaviour)).min() > 1
