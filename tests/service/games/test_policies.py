import games
import gymnasium
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from running import training

import greenroom
from greenroom.run import jobs
from greenroom.storage.run_folder import RunFolder

AGENTS = ("red_0", "red_1", "blue")


def actions(run_dir):
    return [
        greenroom.load_policy(run_dir, agent=agent).act([0] * (1 + (agent == "blue"))) for agent in AGENTS
    ]


def exported(run_dir, path, **options):
    greenroom.export(run_dir, format="litert", out=path, mask=False, **options)
    return Interpreter(str(path)).get_signature_runner()


def test_values_in_a_turn_based_game_are_the_worked_out_ones_for_both_players(train):
    run = train("games:Ladder", steps=60_000, discount=0.9, entropy_cost=0, learning_rate=3e-3, hidden=[32])
    left, right = (greenroom.load_policy(run.run_dir, agent=agent) for agent in ("left", "right"))
    values = [left.value(0), right.value(1), left.value(2), right.value(3)]
    assert np.ravel(values) == pytest.approx([1 - 2 + 0.9 * (3 - 4), 2 - 3 + 0.9 * 4, 3 - 4, 4], abs=0.02)
    last = run.history[-1]
    assert last["return_by_agent"] == pytest.approx({"left": -2, "right": 2}, abs=0.2)
    assert last["return_mean"] == 0 and last["return_best"] is None and last["episode_length"] == 4


def test_a_central_critic_sees_the_state_and_each_agent_is_exported_without_it(train, tmp_path):
    settings = {
        "central_critic": True,
        "reward_keys": ["miss", "prize"],
        "hidden": [16],
        "learning_rate": 3e-3,
    }
    run = train("games:Hidden", steps=30_000, **settings)
    assert actions(run.run_dir) == [0, 1, 2]
    last = next(line for line in reversed(run.history) if "loss" in line)
    assert set(last["by_policy"]) == {"red", "blue"} and last["return_component"]["miss"] > -0.1
    assert all(own["explained_variance/prize"] > 0.95 for own in last["by_policy"].values())
    model = exported(run.run_dir, tmp_path / "red", agent="red_1")
    assert model(observation=np.zeros((2, 1), "f"))["action"].tolist() == [1, 1]
    with pytest.raises(greenroom.UsageError, match="several agents. Name one .*: red_0, red_1, blue"):
        greenroom.load_policy(run.run_dir)


class Lottery(gymnasium.Env):
    observation_space = spaces.Dict(hint=spaces.Discrete(2), prize=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"hint": self.np_random.integers(2), "prize": self.np_random.random(1, "f")}
        return self.seen, {}

    def step(self, action):
        return self.seen, self.seen["prize"][0] + (action == self.seen["hint"]), True, False, {}


def test_critic_keys_reach_the_values_and_not_the_policy(train, tmp_path):
    run = train(Lottery, critic_keys="prize", steps=12_000, learning_rate=3e-3, epochs=4)
    assert [run.policy.act({"hint": hint}) for hint in (0, 1)] == [0, 1]
    values = [run.policy.value({"hint": 0, "prize": [prize]})[0] for prize in (0.2, 0.8)]
    assert values == pytest.approx([1.2, 1.8], abs=0.07)
    assert list(exported(run.run_dir, tmp_path / "model").get_input_details()) == ["observation_hint"]


@pytest.mark.parametrize("algo", ["dqn", "sac"])
@pytest.mark.long
def test_independent_learners_each_have_their_replay_and_get_it_back(train, algo):
    sizes = {"replay_start": 300, "replay_ratio": 32, "hidden": [32], "learning_rate": 3e-3}
    run = train("games:Hidden", env_kwargs={"continuous": algo == "sac"}, algo=algo, steps=2500, **sizes)
    assert np.ravel(actions(run.run_dir)) == pytest.approx([0, 1, 2], abs=0.25)
    last = greenroom.resume(run.run_dir, steps=2700).history[-1]
    assert last["replay_steps"] == 3 * last["env_steps"]


@pytest.mark.long
def test_a_seed_gives_the_same_weights_on_ray_and_serial(train, tmp_path):
    settings = {
        "self_play": True,
        "actors": 2,
        "steps": 12_000,
        "pool_steps": 2000,
        "num_envs": 16,
        "seed": 3,
    }
    serial = train("openspiel/kuhn_poker", policies={"*0": "first", "*1": "second"}, **settings)
    with training(
        tmp_path / "ray", "--config", serial.run_dir / "config.yaml", "--no-serial", "--no-dashboard"
    ) as run:
        assert run.finish() == 0
    first, second = (RunFolder(path).latest_checkpoint().policies for path in (serial.run_dir, run.run_dir))
    assert len(first["pool"]) > 2 and all(np.array_equal(first[name], second[name]) for name in first)


def test_agents_with_equal_spaces_share_a_policy_unless_patterns_say_otherwise():
    def members(**given):
        return jobs.new({"env": games.Hidden, "serial": True} | given).spec.members

    assert members() == {"red": [0, 1], "blue": [2]}
    assert members(policies="{*: rest, blue: one, red_0: two, red_[01]: late}") == {
        "two": [0],
        "rest": [1],
        "one": [2],
    }
    assert members(policies={"red*": "team"}, opponents={"blue": "random"}) == {"team": [0, 1]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policies": {"red_*": "team"}}, "no pattern covers the agent 'blue'"),
        ({"policies": "{*: all}"}, "the agent 'blue' does not fit the policy 'all'"),
        ({"policies": {"bleu": "one"}}, "'bleu' fits none .* Did you mean 'blue'"),
        ({"opponents": {"*": "random"}}, "none is left to learn"),
        ({"opponents": {"blue": "randon"}}, "randon is not a run folder"),
        ({"opponents": {"blue": lambda observation, board: 0}}, "must be a function of the observation"),
        ({"opponents": {"red*": "random"}, "self_play": True}, "self_play needs two agents that learn"),
        ({"algo": "dqn", "central_critic": True}, "dqn acts on its values"),
        ({"algo": "sac"}, "needs bounded Box .* as the policy 'red' has"),
        ({"pool_size": 3}, "does nothing without self_play"),
        (
            {"env": "CartPole-v1", "self_play": True},
            "does nothing without an environment with several agents",
        ),
        ({"env": Lottery, "critic_keys": ["price"]}, "no part 'price'. Did you mean 'prize'"),
        ({"env": Lottery, "critic_keys": ["prize", "hint"]}, "nothing to see"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(settings, message):
    with pytest.raises(greenroom.UsageError, match=message):
        greenroom.resolve_config(**{"env": games.Hidden, "serial": True} | settings)
