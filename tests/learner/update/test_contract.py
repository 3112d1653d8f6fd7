"""What an algorithm may do in the update, and that all else is an error."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from rigs import Rig

from greenroom import UsageError
from greenroom.learner.algorithm import Trained
from greenroom.learner.algorithms.a2c import A2C
from greenroom.learner.algorithms.ppo import PPO
from greenroom.learner.learner import Learner
from greenroom.learner.update.adam import EPSILON, adam_step


class Counting(PPO):
    """Counts its gradient steps in a variable, and sums its noise in another."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.count, self.drawn = keras.Variable(0.0, trainable=False), keras.Variable(np.zeros(3, "f"))

    def loss(self, rollout, step):
        self.count.assign_add(1.0)
        first, second = self.noise.normal([]), self.noise.normal([])
        self.drawn.assign([first, second, self.drawn.value[0]])
        return super().loss(rollout, step)


def state_of(rig):
    return rig.learner.save()["weights/state"][-4:].tolist()


def test_what_the_loss_assigns_is_kept_saved_and_sent_and_noise_follows_the_seed():
    rigs = [Rig("CartPole-v1", algo=Counting, epochs=3, minibatches=2, seed=seed) for seed in (0, 0, 1)]
    for rig in rigs:
        rig.update(rig.collect().rollout)
    (count, *draws), again, other = map(state_of, rigs)
    assert count == 6 and len(set(draws)) == 3
    assert again[1:] == draws and not set(other[1:]) & set(draws)
    assert rigs[0].learner.vector[-4] == 6

    restored = Learner(rigs[0].spec, rigs[0].config)
    restored.restore(rigs[0].learner.save())
    rollout = rigs[0].collect().rollout
    for learner in (restored, rigs[0].learner):
        learner.update(rollout, 2, 0)
    assert restored.vector.tolist() == rigs[0].learner.vector.tolist() and restored.vector[-4] == 12


def test_an_optimiser_with_a_period_steps_less_often_and_its_first_step_is_adams():
    class Delayed(A2C):
        def __init__(self, spec, config):
            super().__init__(spec, config)
            self.optimisers = {
                "policy": Trained([self.torso, self.policy], learning_rate=0.5, period=3),
                "value": Trained([self.value_torso, self.baselines]),
            }

    rig, moves = Rig("CartPole-v1", algo=Delayed), []
    for _ in range(6):
        before = rig.learner.save()
        rig.update(rig.collect().rollout)
        after = rig.learner.save()
        moves.append(
            [np.abs(after[f"weights/{n}"] - before[f"weights/{n}"]).max() for n in ("policy", "value")]
        )
    policy, value = np.transpose(moves)
    assert (policy > 0).tolist() == [False, False, True] * 2 and (value > 0).all()
    assert policy[2] == pytest.approx(0.5, rel=0.01)


def test_adam_is_that_of_keras():
    random = np.random.default_rng(0)
    weights, first, second = tf.constant(random.normal(size=5), "float32"), tf.zeros(5), tf.zeros(5)
    variable, optimiser = keras.Variable(weights), keras.optimizers.Adam(0.01)
    for step in range(1, 30):
        gradient = tf.constant(random.normal(size=5) * [1, 10, 1e-3, 1e-5, 0], "float32")
        weights, first, second = adam_step(weights, first, second, gradient, 0.01, step)
        # Keras adds its ε before the correction of the bias, and the paper after.
        optimiser.epsilon = EPSILON * (1 - 0.999**step) ** 0.5
        optimiser.apply([gradient], [variable])
    np.testing.assert_allclose(weights, variable.numpy(), atol=2e-6)


def test_the_lag_correction_is_that_of_plain_numpy():
    rig = Rig(
        "CartPole-v1", learning_rate=0.1, epochs=4, minibatches=1, discount=0.9, lambda_=0.7, unroll_length=40
    )
    old = rig.collect().rollout
    for _ in range(3):
        rig.update(old)
    targets, values, valid = rig.targets(old), rig.values(old)[..., 0], old.weights > 0
    advantages, later = np.zeros_like(old.weights), 0
    for t in reversed(range(40)):
        error = old.rewards[t, :, 0] + 0.9 * old.discounts[t] * values[t + 1] - values[t]
        later = advantages[t] = valid[t] * (error + 0.9 * 0.7 * old.discounts[t] * later)
    ratios = np.exp(targets["log_probs"] - old.log_probs)[valid]
    assert ratios.min() < 0.8 and ratios.max() > 1.2
    standardised = (advantages[valid] - advantages[valid].mean()) / advantages[valid].std()
    np.testing.assert_allclose(targets["advantages"][valid], standardised * np.minimum(ratios, 2), atol=1e-3)


def test_the_learning_rate_and_the_discount_change_between_updates_with_no_retrace():
    class Telling(A2C):
        traces = 0

        def prepare(self, rollout):
            Telling.traces += 1
            targets, statistics = super().prepare(rollout)
            return targets, statistics | {"first_return": targets["returns"][0, 0, 0]}

    rig = Rig(
        "envs:Counting-v0", algo=Telling, lambda_=1, discount=1, learning_rate=0.01, normalize_values=False
    )
    rollout, start, seen = rig.collect().rollout, rig.learner.save(), []
    for changes in ({}, {"learning_rate": 0.002, "discount": (0.5,)}):
        rig.learner.restore(start)
        rig.learner.configure(rig.config.model_copy(update=changes))
        returned = rig.update(rollout)["first_return"]
        seen.append(
            (returned, np.abs(rig.learner.save()["weights/network"] - start["weights/network"]).max())
        )
    np.testing.assert_allclose(seen, [(3, 0.01), (1.75, 0.002)], rtol=1e-3)
    assert Telling.traces == 1


def test_a_number_that_was_read_as_a_constant_cannot_silently_stay():
    class Plain(A2C):
        def __init__(self, spec, config):
            super().__init__(spec, config)
            self.gamma = config.discount[0]

    rig = Rig("CartPole-v1", algo=Plain)
    with pytest.raises(UsageError, match="discount cannot change"):
        rig.learner.configure(rig.config.model_copy(update={"discount": (0.5,)}))


def test_runs_that_differ_only_in_numbers_share_a_program_and_get_their_own_results():
    settings = [
        {"seed": 1},
        {"seed": 2, "learning_rate": 0.03, "clip": 0.1},
        {"seed": 1},
        {"initial_log_std": 0.0},
    ]
    rigs = []
    for given in settings:
        rigs.append(Rig("Pendulum-v1", epochs=2, **given))
        rigs[-1].update(rigs[-1].collect().rollout)
    first, other, same, reshaped = (rig.learner for rig in rigs)
    assert first.program is other.program is same.program is not reshaped.program
    assert first.vector.tolist() == same.vector.tolist() != other.vector.tolist()


def test_batch_normalisation_in_an_encoder_follows_the_real_steps():
    def encoder():
        layers = keras.layers
        return keras.Sequential(
            [layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5), layers.Dense(4)]
        )

    rig = Rig("envs:Matching-v0", env_kwargs={"offset": 50}, encoder=encoder, normalize_observations=False)
    for _ in range(12):
        metrics = rig.update(rig.collect().rollout)
    assert metrics["behaviour_gap"] < 1e-4
    with rig.using_weights():
        for torso in (rig.algorithm.torso, rig.algorithm.value_torso):
            assert torso.encoder.own.layers[0].moving_mean.value.numpy()[0] == pytest.approx(50, abs=0.5)


def changed(loss=lambda self, loss, step: loss, act=lambda self, decision: decision, init=lambda self: None):
    class Changed(A2C):
        def __init__(self, spec, config):
            super().__init__(spec, config)
            self.state, self.raw = keras.Variable(0.0, trainable=False), tf.Variable(1.0)
            init(self)

        def act(self, *arguments):
            return act(self, super().act(*arguments))

        def loss(self, rollout, step):
            return loss(self, super().loss(rollout, step), step)

    return Changed


def with_statistics(**statistics):
    return changed(
        lambda self, loss, step: loss._replace(statistics={k: f(self) for k, f in statistics.items()})
    )


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (with_statistics(spread=lambda self: tf.zeros(3)), r"'spread' has shape \(3,\)"),
        (with_statistics(env_steps=lambda self: 1.0), "'env_steps' is taken"),
        (with_statistics(behaviour_gap=lambda self: 1.0), "'behaviour_gap' is taken"),
        (with_statistics(luck=lambda self: tf.random.normal([])), "draws from tf.random"),
        (with_statistics(raw=lambda self: self.raw * 2), "no Keras variable of its own"),
        (changed(lambda self, loss, step: (self.baselines.bias.assign([1.0]), loss)[1]), "`loss` assigns to"),
        (changed(lambda self, loss, step: loss._replace(terms={"one": tf.ones([])})), "No term of the loss"),
        (changed(lambda self, loss, step: step.target_network().__enter__()), "needs has_target"),
        (changed(act=lambda self, decision: (self.state.assign(1.0), decision)[1]), "`act` assigns to"),
        (changed(act=lambda self, decision: self.noise.normal([])), "gets its noise as an argument"),
        (changed(act=lambda self, d: d._replace(log_probs=d.log_probs[:, None])), "`act` must give"),
        (changed(init=lambda self: self.optimisers.update(more=Trained([self.torso]))), "Two optimisers"),
        (changed(init=lambda self: setattr(self, "n", keras.Variable(0, dtype="int32"))), "must be float32"),
    ],
)
def test_what_the_update_could_not_honour_is_an_error(algo, message):
    with pytest.raises(UsageError, match=message):
        rig = Rig("CartPole-v1", algo=algo)
        rig.update(rig.collect().rollout)
