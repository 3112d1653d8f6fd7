import pytest
from rigs import resolved

from greenroom import UsageError
from greenroom.core import yaml_files
from greenroom.core.config import canonical
from greenroom.learner.algorithms.registry import BUILT_IN as ALGORITHMS
from greenroom.run import resolving
from greenroom.run.resolving import validate

CLEAN = (
    "env: CartPole-v1\nsteps: 1000000\nlearning_rate: 0.0003\nnum_envs: 8\ndiscount: [0.9]\nrun_dir: mé run\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("1000000", "1e6").replace("0.0003", "3e-4").encode(),
        CLEAN.replace("1000000", "1_000_000").replace("[0.9]", "0.9").encode(),
        CLEAN.replace("1000000", '"1e6"').replace("num_envs", "num-envs").encode(),
        CLEAN.replace("\n", "  # why\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"{CLEAN}env_kwargs:\n#  size: 3\n".encode(),
        f"# a run\n---\n{CLEAN}\n\n".encode(),
    ],
)
def test_a_file_as_people_write_it_reads_as_the_clean_one(tmp_path, content):
    (path := tmp_path / "my cönfig.yaml").write_bytes(content)
    config = validate(canonical(yaml_files.read_mapping(path)))
    assert (config.steps, config.learning_rate, config.num_envs) == (1_000_000, 0.0003, 8)
    assert (config.discount, config.run_dir) == ((0.9,), "mé run")


def test_sizes_that_were_left_open_are_fitted_to_those_given():
    assert resolved("Acrobot-v1", actors=5)[2].num_envs == 35
    config = resolved("Acrobot-v1", num_envs=7, unroll_length=5, serial=False)[2]
    assert 7 % config.actors == 0 == 35 % config.minibatches
    assert resolved("Acrobot-v1", num_envs=6, memory="lstm")[2].minibatches == 3


def test_environments_that_wait_get_more_actors_than_cores(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    waiting = {"env_kwargs": {"step_delay": 0.005}, "num_envs": 12, "serial": False}
    assert resolved("envs:Unreliable-v0", **waiting)[2].actors == 12
    assert resolved("envs:Unreliable-v0", **waiting | {"address": "auto"})[2].actors == 2
    assert resolved("envs:Unreliable-v0", **waiting | {"env_kwargs": {}})[2].actors == 2


@pytest.mark.parametrize("algo", [name for name, kind in ALGORITHMS.items() if not kind.is_offline])
def test_each_preset_is_valid_and_a_resolved_config_resolves_to_itself(algo):
    for env in (
        ["Pendulum-v1", "HalfCheetah-v5"]
        if algo in ("ddpg", "sac")
        else ["CartPole-v1", "Taxi-v4", "ALE/Pong-v5"]
    ):
        _, spec, config = resolved(env, algo=algo)
        written = yaml_files.parse(config.to_yaml(), "config")
        assert resolving.resolve(canonical(written), spec) == config


def test_presets_name_only_real_settings():
    for algorithm in ALGORITHMS.values():
        assert {name for rule in algorithm.presets for name in rule.settings} <= set(
            resolving.fields_of(algorithm)
        )


def test_replay_keeps_its_ratio_of_samples_to_inserts():
    for num_envs in (8, 64, 512):
        config = resolved("CartPole-v1", algo="dqn", num_envs=num_envs, replay_ratio=4, batch_size=64)[2]
        assert ALGORITHMS["dqn"].batching(config).items == 4 * num_envs * config.batches_per_update


@pytest.mark.parametrize(
    ("given", "batches"),
    [
        ({}, 4),
        ({"steps": 300_000}, 2),
        ({"steps": 50_000}, 1),
        ({"hidden": [512, 512]}, 1),
        ({"memory": "gru"}, 1),
        ({"batches_per_update": 7}, 7),
    ],
)
def test_only_quick_updates_of_a_long_run_wait_for_several_batches(given, batches):
    assert resolved("CartPole-v1", algo="dqn", **given)[2].batches_per_update == batches


def test_a_preset_can_fix_the_batches_of_an_update():
    assert [resolved("Pendulum-v1", algo=algo)[2].batches_per_update for algo in ("sac", "ddpg")] == [1, 4]


def test_a_new_ddpg_policy_of_many_dimensions_waits_for_its_critics():
    cheetah, pendulum = (resolved(env, algo="ddpg")[2] for env in ("HalfCheetah-v5", "Pendulum-v1"))
    assert cheetah.warm_up_steps > cheetah.replay_start and not pendulum.warm_up_steps


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("CartPole-v1", {"algo": "dqn", "grpc_port": 0, "batches_per_update": 18}, r"more than lag \+ 1"),
        (
            "Pendulum-v1",
            {"algo": "dqn"},
            "dqn needs one Discrete.*can serve this run: ppo, appo, a2c, impala, sac, ddpg",
        ),
        ("CartPole-v1", {"algo": "ddpg"}, "ddpg needs bounded Box.*ppo, appo, a2c, impala, dqn, retrace"),
        ("Pendulum-v1", {"algo": "ddpg", "memory": "gru"}, "ddpg has no memory.*ppo, appo, a2c, impala\\."),
        ("CartPole-v1", {"pixel_control": 1}, "needs an image"),
        ("CartPole-v1", {"replay_size": 1e5}, "replay_size does not apply to ppo"),
        ("CartPole-v1", {"algo": "dqn", "discount": [0.9, 0.99]}, "takes one discount"),
        ("MiniGrid-Empty-8x8-v0", {}, "part 'mission' is a MissionSpace.*--ignore-keys mission"),
        ("MiniGrid-Empty-8x8-v0", {"ignore_keys": "mision"}, "no part 'mision'. Did you mean 'mission'"),
        ("CartPole-v1", {"env_kwargs": {"gravty": 3}}, "does not take these env_kwargs.*gravty"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(env, given, message):
    with pytest.raises(UsageError, match=message):
        resolved(env, **given)


def test_defaults_follow_the_budget_the_time_limit_and_the_spaces():
    short, long = (resolved("CartPole-v1", steps=steps)[2] for steps in (1e5, 3e6))
    assert (short.num_envs * short.unroll_length, long.num_envs * long.unroll_length) == (512, 2048)
    assert short.epochs > long.epochs
    for env, given, discount in (
        ("CartPole-v1", {}, 0.994),
        ("envpool/CartPole-v1", {}, 0.994),
        ("Acrobot-v1", {"env_kwargs": {"max_episode_steps": 30}}, 0.98),
        ("Hopper-v5", {"steps": 2e5}, 0.994),
        ("MountainCarContinuous-v0", {}, 0.997),
        ("Walker2d-v5", {"steps": 2e5}, 0.99),
        ("Walker2d-v5", {}, 0.995),
        ("Ant-v5", {}, 0.99),
        ("envs:Counting-v0", {}, 0.99),
        ("Hopper-v5", {"discount": 0.5}, 0.5),
    ):
        assert resolved(env, **given)[2].discount == (discount,)
    for env, steps, random_steps in (
        ("Pendulum-v1", 2e4, 2000),
        ("Pendulum-v1", 1e5, 1e4),
        ("Ant-v5", 1e6, 5000),
    ):
        assert resolved(env, algo="sac", steps=steps)[2].replay_start == random_steps
    rules = [rule for one in ALGORITHMS.values() for rule in one.presets if rule.settings != {"actors": 1}]
    assert {rule.conditions.get("env") for rule in rules} == {None, ("ALE/Pong-v*", "Pong-v*")}
