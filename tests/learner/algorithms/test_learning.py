"""Each algorithm and option learns a task whose best return is known."""

import envs
import numpy as np
import pytest

import greenroom

QUICK = {"steps": 12_000, "num_envs": 16, "unroll_length": 16, "hidden": [32], "learning_rate": 0.01}
REPLAYING = QUICK | {
    "steps": 8_000,
    "unroll_length": 4,
    "replay_start": 256,
    "epsilon_steps": 3_000,
    "batch_size": 128,
}
REPLAYING |= {"target_rate": 0.1, "replay_size": 4_000, "discount": 0.9, "replay_ratio": 8}
Q_OPTIONS = [
    {"algo": "dqn"},
    {"algo": "dqn", "q_target": "lambda", "lambda_": 0.5},
    {"algo": "dqn", "double_q": False, "duelling": False, "n_step": 1, "target_period": 10, "target_rate": 1},
    {"algo": "dqn", "atoms": 21, "value_range": [0, 10]},
    {"algo": "retrace"},
]


def score(result):
    return greenroom.evaluate(result.run_dir, episodes=100)["return_mean"]


@pytest.mark.parametrize("algo", ["ppo", "appo", "a2c", "impala"])
def test_k_heads_learn_k_known_values(train, algo):
    rewards = {"reward": [1.0, -200.0, 0.01], "truncates": True, "length": 5}
    heads = {"discount": [0.5, 0.8, 0.9], "lambda_": [0.5, 0.9, 1.0], "value_scale": [1, 0.5, 2]}
    sizes = {"steps": 30_000, "num_envs": 4, "unroll_length": 12}
    result = train("envs:Endless-v0", algo=algo, env_kwargs=rewards, **QUICK | heads | sizes)
    np.testing.assert_allclose(result.policy.value([0.5]), [2, -1000, 0.1], rtol=0.02)
    assert result.history[-1]["return_component"] == pytest.approx(
        {"reward_0": 5, "reward_1": -1000, "reward_2": 0.05}
    )


def test_one_reward_under_several_discounts_is_reported_once(train):
    result = train("envs:Counting-v0", discount=[0.5, 1.0], **QUICK)
    np.testing.assert_allclose(result.policy.value([0.0]), [1.75, 3], rtol=0.02)
    assert result.history[-1]["return_mean"] == score(result) == 3
    assert {"value/reward@0.5", "value/reward@1"} < set(result.history[-1]["loss"])


@pytest.mark.parametrize(
    ("algo", "weights", "best"), [("ppo", [1, 3], 1), ("ppo", [3, 1], 0), ("dqn", [-1, 3], 1)]
)
def test_reward_weights_set_the_trade_off(train, algo, weights, best):
    result = train("envs:TradeOff-v0", algo=algo, reward_weights=weights, **QUICK | {"steps": 4000})
    assert result.policy.act([0.0]) == best
    assert score(result) == 3


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_nested_observation(train, algo):
    settings = REPLAYING if algo == "dqn" else QUICK | {"steps": 30_000}
    assert score(train("envs:Nested-v0", algo=algo, ignore_keys=["note"], **settings)) >= 3.9


@pytest.mark.parametrize("scaling", [{"offset": 1e5, "reward": 1e4}, {"scale": 1e-7, "reward": 1e-4}])
def test_badly_scaled_inputs_and_rewards(train, scaling):
    assert score(train("envs:Matching-v0", env_kwargs=scaling, **QUICK)) >= 3.9 * scaling["reward"]


def test_a_composite_action(train):
    assert score(train("envs:Composite-v0", **QUICK | {"steps": 20_000})) >= 3.75


@pytest.mark.parametrize("algo", ["ppo", "impala", "dqn"])
def test_masks(train, algo):
    result = train("envs:Masked-v0", algo=algo, **REPLAYING | {"discount": 0.1} if algo == "dqn" else QUICK)
    assert score(result) >= 3.9
    assert result.policy.act([0.0], action_mask=[1, 1, 0, 1, 0]) == 3


@pytest.mark.parametrize("options", Q_OPTIONS, ids=str)
def test_q_learning_finds_known_values_and_no_target_takes_an_illegal_action(train, options, monkeypatch):
    monkeypatch.setattr("greenroom.run.supervisor.SECONDS_BETWEEN_POLLS", 0.01)
    monkeypatch.setattr("greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 0)
    at_random = {
        "epsilon_end": 1.0,
        "epsilon_spread": 0,
        "priority_exponent": 0,
        "batch_size": 1024,
        "replay_ratio": 32,
    }
    settings = REPLAYING | at_random | {"discount": 0.5, "activation": "tanh", "learning_rate": 0.05}
    result = train("envs:Temptation-v0", **settings | options)
    # Q(0) = 0 and Q(1) = 10, and a quarter of the steps take action 1. A target that took action 1 in the
    # second state would raise both.
    assert [record["q_value"] for record in result.history if "q_value" in record][-1] == pytest.approx(
        2.5, abs=0.3
    )
    assert score(result) == 10


@pytest.mark.parametrize("options", Q_OPTIONS[1:4], ids=str)
@pytest.mark.long
def test_each_option_of_dqn(train, options):
    assert score(train("envs:Matching-v0", **REPLAYING | options)) >= 3.9


@pytest.mark.parametrize("algo", ["ddpg", "sac"])
def test_twin_critics(train, algo):
    settings = {name: value for name, value in REPLAYING.items() if algo == "ddpg" or name != "epsilon_steps"}
    assert score(train("envs:Reaching-v0", algo=algo, **settings | {"learning_rate": 0.005})) >= 3.7


class SteeredLamps(envs.Lamps):
    action_space = envs.spaces.Box(-1, 1, (1,))

    def earn(self, action):
        return super().earn(int(action[0] > 0))


def test_sac_learns_from_images_with_one_encoder_for_both_critics(train):
    sizes = {"steps": 3000, "hidden": [32], "replay_start": 500, "replay_ratio": 8, "batch_size": 32}
    result = train(SteeredLamps, algo="sac", discount=0.5, **sizes)
    assert "share_encoder: true" in (result.run_dir / "config.yaml").read_text()
    assert greenroom.evaluate(result.run_dir, env=SteeredLamps, episodes=50)["return_mean"] >= 3.9


@pytest.mark.parametrize(
    ("algo", "memory"), [("ppo", "lstm"), ("a2c", "gru"), ("retrace", "lstm"), ("dqn", "gru")]
)
@pytest.mark.long
def test_a_task_that_needs_memory(train, algo, memory):
    settings = REPLAYING if algo in ("dqn", "retrace") else QUICK | {"steps": 20_000}
    result = train("envs:Recall-v0", algo=algo, memory=memory, memory_size=16, **settings)
    assert score(result) == 1

    env, policy = envs.Recall(), result.policy
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(env.length):
            observation, reward, *_ = env.step(policy.act(observation))
        assert reward == 1


def test_the_same_task_cannot_be_learned_without_memory(train):
    assert score(train("envs:Recall-v0", **QUICK)) < 0.7


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_pixel_control_lowers_its_own_loss_while_an_image_task_is_learned(train, algo, monkeypatch):
    monkeypatch.setattr("greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 0)
    settings = (REPLAYING if algo == "dqn" else QUICK) | {"learning_rate": 0.002, "steps": 6000}
    result = train("envs:Lamps-v0", algo=algo, pixel_control=0.01, **settings)
    losses = [record["loss"]["pixel_control"] for record in result.history if "loss" in record]
    assert losses[-1] < losses[0] / 2
    assert score(result) >= 3.9
