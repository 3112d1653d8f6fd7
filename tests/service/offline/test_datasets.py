"""How datasets are read, refused and written."""

import dataclasses
import json
import runpy
import tracemalloc
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from logs import episode, write

import greenroom
from greenroom.actors.logs import rollouts
from greenroom.actors.logs.dataset import Dataset, folder_of
from greenroom.cli import main
from greenroom.learner.learner import Learner
from greenroom.learner.sources.logs import Logs, Window
from greenroom.run import jobs

GOOD = episode(np.zeros((3, 1)), np.array([0, 1]))


def read(name, numbers, **settings):
    job = jobs.new({"dataset": name, "algo": "bc"} | settings)
    return list(rollouts.read(Dataset(name), job.spec, job.config, numbers, most_unrolls=3))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("memory", [None, "gru"])
def test_every_step_comes_once_with_its_successor_and_its_kind_of_end(memory, data_format):
    lengths, firsts = [1, 3, 9, 2, 4, 2], range(0, 600, 100)
    episodes = [
        episode(
            first + np.arange(steps + 1, dtype=np.float32)[:, None],
            np.full((steps, 1), 25, np.float32),
            first + np.arange(steps),
            first % 200 == 0,
        )
        for first, steps in zip(firsts, lengths, strict=True)
    ]
    episodes[1].truncations[-1] = False  # It just stops.
    episodes[2].truncations[-1] = True  # Both at once is a termination.
    name, found = write(episodes, action_space=Box(10, 30, (1,)), data_format=data_format), {}
    for rollout in read(name, range(6), unroll_length=4, memory=memory):
        states = rollout.states[0][..., 0]
        for time, column in np.argwhere(rollout.weights):
            state = states[time, column]
            assert (
                state not in found
                and rollout.rewards[time, column, 0] == state == states[time + 1, column] - 1
            )
            assert rollout.actions[0][time, column] == 0.5
            found[state] = rollout.discounts[time, column]
            if memory and lengths[int(state) // 100] <= 4:  # An episode that fits in an unroll is not cut.
                assert state % 100 <= time
    assert len(found) == sum(lengths)
    assert [state for state in found if not found[state]] == [0, 208, 403]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.array([[0], [np.nan], [0]])}, "observation is NaN or infinite at step 1"),
        ({"observations": np.zeros((2, 1))}, r"has shape \(2, 1\), and needs \(3, 1\)"),
        ({"observations": np.zeros((3, 2))}, r"has shape \(3, 2\)"),
        ({"actions": np.array([0, 2])}, r"action is 2.0 at step 1, outside Discrete\(2\)"),
        ({"rewards": np.array([0, np.inf])}, "reward is NaN or infinite at step 1"),
        ({"terminations": np.array([True, False])}, "ends at step 0, and then goes on"),
        (
            {"infos": {"action_mask": np.array([[1, 1], [1, 0], [1, 1]])}},
            "step 1 is one that its action_mask forbids",
        ),
    ],
)
def test_a_bad_episode_is_named(changes, message):
    name = write([GOOD, dataclasses.replace(GOOD, **changes), GOOD])
    with pytest.raises(greenroom.UsageError, match=f"episode 1 cannot be used.*{message}"):
        read(name, range(3))


def test_a_missing_empty_or_cut_off_dataset_is_refused_before_the_run():
    def refusal(name, algo="bc", **settings):
        with pytest.raises(greenroom.UsageError) as error:
            greenroom.resolve_config(dataset=name, algo=algo, **settings)
        return str(error.value)

    name = write([GOOD] * 3)
    assert f"Did you mean '{name}'? Greenroom downloads nothing" in refusal("test/log-v0")
    assert "is empty" in refusal(write([], name="empty-v0"))
    assert "observation space Box" in refusal(name, env="CartPole-v1")
    assert "Give --dataset" in refusal(None, env="CartPole-v1")
    fitting = write([episode(np.zeros((2, 4)), np.array([0]))], Box(-1, 1, (4,)), name="fitting-v0")
    assert "These can serve this run: dqn, bc, iql" in refusal(fitting, "ppo", env="CartPole-v1")
    file = folder_of(name) / "data/main_data.hdf5"
    file.write_bytes(file.read_bytes()[:3000])
    assert "episode 0 cannot be read. It may be cut off" in refusal(name)


def test_the_environment_that_a_dataset_names_is_made_only_if_it_is_harmless(tmp_path, caplog):
    env = gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=7)
    name = write(
        [episode(np.zeros((2, 3)), np.zeros((1, 1)))], env.observation_space, env.action_space, env=env
    )
    config = greenroom.resolve_config(dataset=name, algo="bc")
    assert (config.env, config.env_kwargs) == ("Pendulum-v1", {"g": 5.0, "max_episode_steps": 7})
    assert not greenroom.resolve_config("", dataset=name, algo="bc").env

    file, trace = folder_of(name) / "data/metadata.json", tmp_path / "was-called"
    metadata = json.loads(file.read_text())
    call = {"id": "Other-v0", "entry_point": "os:mkdir", "kwargs": {"path": str(trace)}}
    file.write_text(json.dumps(metadata | {"env_spec": json.dumps(json.loads(metadata["env_spec"]) | call)}))
    assert not greenroom.resolve_config(dataset=name, algo="bc").env
    assert "It would call 'os:mkdir'" in caplog.text
    file.write_text(
        json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(greenroom.UsageError, match="It has no action_space"):
        greenroom.resolve_config(dataset=name, algo="bc")
    assert not trace.exists()


def test_a_dataset_streams_through_flat_memory_and_all_of_it_is_seen():
    peaks, space = [], Box(-np.inf, np.inf, (500,))
    for count in (20, 200):
        episodes = (
            episode(np.full((51, 500), number, np.float32), np.zeros(50, int)) for number in range(count)
        )
        name = write(episodes, space, name=f"wide-v{count}", data_format="arrow")  # h5py 3.15 itself leaks.
        job = jobs.new({"dataset": name, "algo": "bc", "dataset_megabytes": 1, "hidden": [4]})
        learner, dataset, seen = Learner(job.spec, job.config), Dataset(name), set()
        tracemalloc.start()
        logs = Logs(
            count,
            50 * count,
            lambda *parts, job=job, d=dataset: rollouts.read(d, job.spec, job.config, *parts),
        )
        window, random = Window(learner, logs, np.arange(count), [0]), np.random.default_rng(0)
        for _ in range(4 * count):
            seen.update(window.sample(128, random).states[0][0, :, 0].tolist())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert seen == set(range(count))
    assert peaks[1] < 1.2 * peaks[0] < 5e6


def test_minari_opens_what_record_wrote_value_for_value(train, capsys):
    run = train("envs:Matching-v0", steps=200)
    played = []

    class Watching(gymnasium.Wrapper):
        def reset(self, **options):
            played.append([self.env.reset(**options)[0]])
            self.log = played[-1]
            return self.log[0], {}

        def step(self, action):
            results = self.env.step(action)
            self.log.append((action, *results[:4]))
            return results

    greenroom.record(run.run_dir, episodes=1, dataset="own/play-v0", greedy=False, wrappers=[Watching])
    ((first, *steps),), (stored,) = (
        [log for log in played if len(log) > 1],
        minari.load_dataset("own/play-v0"),
    )
    actions, observations, *others = zip(*steps, strict=True)
    space = gymnasium.make("envs:Matching-v0").observation_space
    given = gymnasium.vector.utils.concatenate(
        space, [first, *observations], gymnasium.vector.utils.create_empty_array(space, len(steps) + 1)
    )
    np.testing.assert_equal(
        (stored.observations, stored.actions, stored.rewards, stored.terminations, stored.truncations),
        (given, *map(np.array, (actions, *others))),
    )
    with pytest.raises(SystemExit):
        main(["record", str(run.run_dir), "--episodes", "1", "--dataset", "own/play-v0"])
    assert "never written over" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_example_turns_a_table_into_a_dataset(tmp_path, suffix):
    rows = [("a", 1.0, 0, 0.1, 0), ("b", 5.0, 1, 0.5, 0), ("a", 2.0, 1, 0.2, 1), ("b", 6.0, 0, 0.6, 0)]
    table, path = (
        pd.DataFrame(rows, columns=["episode", "level", "valve", "reward", "done"]),
        tmp_path / f"log.{suffix}",
    )
    if suffix == "csv":  # As a spreadsheet saves it.
        table.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    else:
        table.to_parquet(path)
    example = runpy.run_path(Path(__file__).parents[3] / "examples/table_to_dataset.py")
    example["main"](
        [
            str(path),
            "plant/log-v0",
            "--observations",
            "level",
            "--actions",
            "valve",
            "--terminated",
            "done",
            "--choices",
            "2",
        ]
    )
    assert minari.load_dataset("plant/log-v0").action_space == Discrete(2)
    (rollout,) = read("plant/log-v0", [0, 1], unroll_length=4)
    is_real = rollout.weights > 0
    steps = [
        part[is_real].ravel().tolist()
        for part in (rollout.states[0][:-1], rollout.actions[0], rollout.discounts)
    ]
    assert steps == [[1, 2, 5], [0, 1, 1], [1, 0, 1]]
