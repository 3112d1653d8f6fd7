"""Environments as people write them."""

import random

import envs
import gymnasium
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from rigs import Rig

import greenroom
from greenroom import UsageError

SMALL = {"steps": 300, "num_envs": 4, "unroll_length": 8, "hidden": [8], "epochs": 1, "minibatches": 1}


def tiny(**members):
    return type("Mine", (envs.Tiny,), members)


class MaskMethod(envs.Masked):
    def info(self):
        super().info()
        return {}

    def action_masks(self):
        return self.legal.tolist()


class MaskObserved(envs.Masked):
    observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (5,)), time=spaces.Discrete(5))

    def observe(self):
        super().info()
        return {"action_mask": self.legal.astype(np.float32), "time": self.time}

    def info(self):
        return {}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (MaskMethod, {"wrappers": [{TimeLimit: {"max_episode_steps": 3}}]}),
        (MaskObserved, {}),
        (MaskObserved, {"ignore_keys": "action_mask", "algo": "dqn"}),
        ("envpool/Play2048-v1", {}),
        ("envpool/Snake-v1", {}),
    ],
)
def test_a_mask_binds_wherever_it_is_given(env, settings):
    rollout = Rig(env, unroll_length=100, **settings).collect(epsilon=1.0).rollout
    valid = rollout.weights > 0
    masks, actions = rollout.masks[:-1][valid], rollout.actions[0][valid]
    assert not masks.all() and masks[np.arange(len(actions)), actions].all()
    np.testing.assert_allclose(rollout.log_probs[valid], -np.log(masks.sum(axis=1)), atol=0.1)


def test_a_mask_in_the_observation_binds_a_loaded_served_and_exported_policy(train, tmp_path):
    import grpc

    from greenroom.protos import codec, greenroom_pb2, greenroom_pb2_grpc
    from greenroom.serving import serving

    result, only = train(MaskObserved, **SMALL), np.eye(5, dtype="f")
    assert [result.policy.act({"action_mask": mask, "time": 0}) for mask in only] == [0, 1, 2, 3, 4]
    with serving(result.run_dir) as address, grpc.insecure_channel(address) as channel:
        observations = {"action_mask": codec.encode(only), "time": codec.encode(np.zeros(5, np.int32))}
        reply = greenroom_pb2_grpc.PolicyStub(channel).Act(
            greenroom_pb2.ActRequest(observations=observations)
        )
    assert codec.decode(reply.actions["action"]).tolist() == [0, 1, 2, 3, 4]
    greenroom.export(result.run_dir, format="litert", out=tmp_path / "model", mask=False)
    model = Interpreter(str(tmp_path / "model")).get_signature_runner()
    acted = model(observation_action_mask=only, observation_time=np.zeros(5, np.int32))
    assert acted["action"].tolist() == [0, 1, 2, 3, 4]


ONE = envs.Tiny()
BYTES = spaces.Box(0, 255, (2,), np.uint8)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            tiny(observation_space=spaces.Discrete(3, start=1), observe=lambda self: 0),
            "holds 0, which is outside",
        ),
        (tiny(observation_space=spaces.Discrete(3), observe=lambda self: 1.5), "holds 1.5"),
        (tiny(observation_space=spaces.MultiBinary(2), observe=lambda self: [0, 2**32]), "holds 4294967296"),
        (tiny(observation_space=BYTES, observe=lambda self: [0.5, 1]), "holds 0.5.*uint8"),
        (tiny(observation_space=BYTES, observe=lambda self: np.array([256, 1])), "holds 256"),
        (tiny(action_space=spaces.Discrete(2, start=2**40)), "32 bits"),
        (tiny(action_space=spaces.Box(2**40, 2**40 + 3, (1,), np.int64)), "32 bits"),
        (tiny(action_space=spaces.Box(1e9, 1e9 + 1, (1,), np.float64)), "32 bits"),
        (tiny(info=lambda self: {"action_mask": np.array([0, -np.inf])}), "must hold 1 for each legal"),
        (
            tiny(
                observation_space=spaces.Dict(action_mask=spaces.MultiBinary(3)),
                observe=lambda self: {"action_mask": [1] * 3},
            ),
            "a flag for each",
        ),
        (
            tiny(
                observation_space=spaces.Dict([(1, BYTES), ("1", BYTES)]),
                observe=lambda self: {1: [0, 0], "1": [0, 0]},
            ),
            "Rename one",
        ),
        (lambda: NormalizeObservation(envs.Tiny()), "NormalizeObservation keeps running statistics"),
        (lambda: TimeLimit(NormalizeReward(envs.Tiny()), 5), "NormalizeReward keeps running statistics"),
        (lambda: TimeLimit(ONE, 5), "same environment each time"),
        (ONE, "pass its class or a function"),
        (lambda: object(), "or one gymnasium.Env"),
        (tiny(reset=lambda self: np.zeros(1)), r"needs reset\(self, \*, seed"),
        (tiny(reset=lambda self, seed: np.zeros(1)), r"reset must return \(observation, info\)"),
        (
            lambda: TimeLimit(tiny(step=lambda self, action: (np.zeros(1), 0, True, {}))(), 5),
            "terminated, truncated",
        ),
        (tiny(action_space=spaces.Discrete(100_000)), "100,000 action options, and the limit is 65,536"),
    ],
)
def test_what_would_silently_go_wrong_is_refused_before_a_run_folder_exists(train, tmp_path, env, message):
    with pytest.raises(UsageError, match=message):
        train(env)
    assert not list(tmp_path.glob("run-*"))


@pytest.mark.parametrize(
    "members",
    [
        {"info": lambda self: None},
        {"observe": lambda self: 0.5 if self.time else np.float32([0.5])},
        {"observation_space": spaces.Discrete(2), "observe": lambda self: -7 if self.time else np.array([1])},
        {"observation_space": BYTES, "observe": lambda self: [3.0, 255]},
        {"reset": lambda self, seed=None: envs.Tiny.reset(self, seed=seed)},
        {
            "observation_space": spaces.Dict(
                [((0, 1), BYTES), ("", BYTES), (np.int64(3), BYTES), ("a/é", BYTES)]
            ),
            "observe": lambda self: {key: [1, 2] for key in self.observation_space},
        },
    ],
)
def test_what_has_one_clear_reading_trains_loads_and_resumes(train, members):
    env = tiny(**members)
    run_dir = train(env, **SMALL).run_dir
    assert greenroom.resume(run_dir, steps=600).history[-1]["return_mean"] == 1
    assert greenroom.load_policy(run_dir).act(env().reset()[0]) in (0, 1)


def test_the_seed_reaches_the_global_generators_and_leaves_the_callers_alone(train):
    env = tiny(
        observe=lambda self: np.float32(
            [random.random() * np.random.rand() * self.observation_space.sample()[0]]
        )
    )
    random.seed(5), np.random.seed(5)
    first, again, other = (
        train(env, seed=seed, actors=2, **SMALL).policy.weights.vector for seed in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_each_copy_learns_its_index_and_no_two_share_one(train):
    class Ported(envs.Tiny):
        taken, ever = set(), set()

        def __init__(self, env_index: OnlyForTypeCheckers):  # noqa: F821
            assert env_index not in self.taken
            self.port = env_index
            self.taken.add(env_index), self.ever.add(env_index)

        def close(self):
            self.taken.remove(self.port)

    result = train(Ported, actors=2, eval_seconds=1e-3, **SMALL | {"steps": 20_000})
    assert any("eval_return" in record for record in result.history)
    assert Ported.ever == set(range(8)) and not Ported.taken


def test_a_simulator_that_allows_one_copy_is_told_how_and_then_works(train):
    class Single(envs.Tiny):
        is_open = False

        def __init__(self):
            if Single.is_open:
                raise OSError("the licence is in use")
            Single.is_open = True

        def close(self):
            Single.is_open = False

    with pytest.raises(UsageError, match="licence is in use.*--num-envs 1.*env_index"):
        train(Single)
    assert greenroom.evaluate(train(Single, **SMALL | {"num_envs": 1}).run_dir)["return_mean"] == 1


def test_an_id_from_the_script_and_its_class_reach_rays_actors(tmp_path):
    import subprocess
    import sys

    (tmp_path / "script.py").write_text("""
import threading, gymnasium, greenroom
from gymnasium.envs.classic_control import CartPoleEnv
class Short(CartPoleEnv): pass
gymnasium.register("Inner-v0", "__main__:Short", max_episode_steps=3)
def outer(): return gymnasium.make("Inner-v0")
gymnasium.register("Outer-v0", "__main__:outer")
print("return", greenroom.train("Outer-v0", steps=500, actors=1, dashboard=False).history[-1]["return_mean"])
lock = threading.Lock()
greenroom.train(lambda: lock and Short())
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "return 3.0" in done.stdout, done.stderr
    assert (
        "cannot pickle '_thread.lock'" in done.stderr
        and "Move it to a module" in done.stderr.splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("envpool/Breakout-v5", {"episodic_life": True}),
        (
            "ALE/Breakout-v5",
            {"autoreset_mode": "SameStep", "episodic_life": True, "render_mode": "rgb_array"},
        ),
        ("ALE/Breakout-v5", {"mode": 4, "difficulty": 1, "frameskip": (2, 5), "max_episode_steps": 40}),
        ("ALE/Breakout-v5", {"obs_type": "rgb", "max_num_frames_per_episode": 200}),
    ],
)
def test_rebuilt_stacks_are_the_games_own_under_its_keywords_and_across_a_cut(env, kwargs, monkeypatch):
    from greenroom.core.messages import Weights

    rig = Rig(env, num_envs=2, unroll_length=10, minibatches=1, env_kwargs=kwargs)
    step, seen = rig.actor._envs.step, [rig.actor._play.states[0].copy()]

    def watched(actions):
        result = step(actions)
        seen.append(result.states[0].copy())
        return result

    monkeypatch.setattr(rig.actor._envs, "step", watched)
    episodes = 0
    for number in range(16):
        del seen[:-1]
        fragment = rig.actor.collect(Weights(0, rig.learner.vector), most_steps=6 if number == 2 else 99)
        episodes += len(fragment.episodes.lengths)
        whole = fragment.rollout._replace(weights=np.ones((10, 2), "f"), discounts=np.ones((10, 2), "f"))
        np.testing.assert_array_equal(rig.unpacked(whole).states[0][: len(seen)], seen)
    assert episodes >= 2


def test_ale_gives_its_memory_and_takes_its_mode():
    assert Rig("ALE/Breakout-v5", env_kwargs={"obs_type": "ram"}).spec.observation_space.shape == (128,)
    with pytest.raises(RuntimeError, match="mode"):
        Rig("ALE/Breakout-v5", env_kwargs={"mode": 999})
    assert gymnasium.spec("ALE/Breakout-v5").kwargs["frameskip"] == 4
