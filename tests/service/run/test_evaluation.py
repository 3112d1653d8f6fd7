"""Evaluation during training, the task's own metrics, and kept checkpoints."""

import json

import envs
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv
from rigs import Rig

import greenroom
from greenroom import cli
from greenroom.monitoring.live_run import LiveRun
from greenroom.monitoring.metrics import Exporter
from greenroom.storage.run_folder import RunFolder

QUICK = {"steps": 6000, "num_envs": 16, "unroll_length": 16, "hidden": [8], "learning_rate": 0.03}
SLOWLY = QUICK | {"learning_rate": 0.002, "epochs": 4, "minibatches": 2, "discount": 0.5, "eval_seconds": 0}
ODD = 'a "b"{c}\\\n$d$'


class Telling(envs.Counting):
    def info(self):
        numbers = {"is_success": self.time == 3, "time": np.float32([self.time]), ODD: 2, 7: np.int8(1)}
        rest = {"text": "hi", "array": np.zeros(2), "none": None, "nan": float("nan")}
        return numbers | rest | {f"once {self.np_random.integers(10**9)}": 1.0}


def test_numbers_in_the_last_info_are_metrics_everywhere_and_their_number_is_bounded(train, capsys, tmp_path):
    result = train(Telling, **QUICK)
    expected = {"is_success": 1, "time": 3, ODD: 2, "7": 1}
    info = result.history[-1]["episode_info"]
    assert {key: info[key] for key in info if not key.startswith("once")} == expected
    assert len({key for record in result.history for key in record["episode_info"]}) <= 32
    capsys.readouterr()
    cli.main(["eval", str(result.run_dir), "--json", "--episodes", "100"])
    evaluated = json.loads(capsys.readouterr().out)
    assert evaluated["episode_info"].items() > expected.items() and len(evaluated["episode_info"]) == 32
    assert evaluated["returns"] == [3] * 100

    (live := LiveRun()).show(result.history[-1])
    (family,) = (one for one in Exporter(live, "run").collect() if one.name == "greenroom_episode_info")
    assert {sample.labels["key"]: sample.value for sample in family.samples} == info
    assert f"episode_info/{ODD}".encode() in next((result.run_dir / "tensorboard").iterdir()).read_bytes()
    assert "episode_info/is_success" in greenroom.plot(result.run_dir, out=tmp_path / "p.svg").read_text()


def test_a_vector_environments_info_belongs_to_the_episodes_that_gave_it():
    class Lengthy(envs.Counting):
        def info(self):
            return {"length": self.time} if self.time == self.length != 2 else {}

    def vectorise(num_envs):
        return SyncVectorEnv([lambda n=n: Lengthy(length=n + 1) for n in range(num_envs)])

    episodes = Rig(EnvSpec("Native-v0", vector_entry_point=vectorise)).collect().episodes
    assert episodes.infos == [{} if length == 2 else {"length": length} for length in episodes.lengths]


def test_evaluations_by_steps_play_their_own_keywords_on_fixed_seeds_and_pick_the_best(train):
    asked = {"eval_steps": 1000, "eval_episodes": 7, "eval_env_kwargs": {"reward": -1.0}}
    learning = SLOWLY | {"learning_rate": 0.005}
    result = train("envs:Matching-v0", **asked, **learning)
    lines = [record for record in result.history if "eval_return" in record]
    assert [line["eval_env_steps"] // 1000 for line in lines] == [1, 2, 3, 4, 5, 6]
    for line in lines:
        assert len(line["eval_returns"]) == 7
        assert (line["eval_return"], line["eval_return_std"]) == pytest.approx(
            (np.mean(line["eval_returns"]), np.std(line["eval_returns"]))
        )
    # The evaluation rewards the opposite of the training, so its best policy is an early one.
    best = max(lines, key=lambda line: line["eval_return"])
    assert result.history[-1]["return_best"] == best["eval_return"] > lines[-1]["eval_return"]
    again = greenroom.evaluate(result.run_dir, best=True, episodes=7, env_kwargs={"reward": -1.0})
    assert again["returns"] == best["eval_returns"]
    assert (
        result.policy.weights.vector.tolist()
        == train("envs:Matching-v0", **learning).policy.weights.vector.tolist()
    )


def test_keywords_that_an_evaluation_could_not_use_are_refused_at_the_start():
    with pytest.raises(greenroom.UsageError, match="eval_env_kwargs: .* does not take"):
        greenroom.resolve_config("envs:Matching-v0", eval_env_kwargs={"rewad": 1})
    with pytest.raises(greenroom.UsageError, match="other spaces"):
        greenroom.resolve_config("envs:Lamps-v0", eval_env_kwargs={"shape": (1, 14, 14)})


def test_any_kept_checkpoint_loads(train):
    run_dir = train("envs:Matching-v0", keep_checkpoints=4, **SLOWLY | {"steps": 200}).run_dir
    for steps in (500, 800, 20_000):
        greenroom.resume(run_dir, steps=steps)
    kept = RunFolder(run_dir).checkpoint_files()
    assert len(kept) == 4
    assert greenroom.evaluate(kept[0])["return_mean"] < greenroom.evaluate(kept[-1])["return_mean"] == 4
    started = train(None, init_from=kept[0], steps=1, learning_rate=1e-12, **{"num_envs": 16})
    np.testing.assert_allclose(
        started.policy.weights.vector[:20], greenroom.load_policy(kept[0]).weights.vector[:20], atol=1e-6
    )
    with pytest.raises(greenroom.UsageError, match="use --init-from"):
        greenroom.resume(kept[0])


def test_a_kl_target_ends_the_epochs_and_leaves_the_weights_of_the_steps_before():
    common = {"learning_rate": 0.01, "minibatches": 1, "unroll_length": 32}
    rig = Rig("CartPole-v1", epochs=30, target_kl=0.002, **common)
    rollout = rig.collect().rollout
    metrics = rig.update(rollout)
    taken = int(metrics["gradient_steps"])
    assert 0 < taken < 30 and metrics["entropy"] == pytest.approx(np.log(2), abs=0.02)
    plain = Rig("CartPole-v1", epochs=taken, **common)
    plain.update(rollout)
    np.testing.assert_allclose(rig.learner.vector, plain.learner.vector, atol=1e-5)


def test_compare_groups_seeds_and_shows_only_what_differs(train, capsys, tmp_path):
    small = QUICK | {"steps": 300}
    for seed, reward in enumerate((1.0, 1.0, 1.0, 2.0)):
        train("envs:Matching-v0", seed=seed, env_kwargs={"reward": reward, "offset": 77}, **small)
    rows = greenroom.compare(tmp_path)
    assert [(row["settings"], len(row["runs"])) for row in rows] == [
        ({"env_kwargs.reward": 2}, 1),
        ({"env_kwargs.reward": 1}, 3),
    ]
    finals = [RunFolder(path).history()[-1]["return_mean"] for path in rows[1]["runs"]]
    assert (
        rows[1]["return_mean"] == pytest.approx(np.mean(finals)) and rows[0]["return_mean_interval"] is None
    )
    assert rows[1]["return_mean_interval"] == pytest.approx(4.303 * np.std(finals, ddof=1) / 3**0.5)
    capsys.readouterr()
    cli.main(["compare", str(tmp_path)])
    printed = capsys.readouterr().out
    assert printed.count("\n") == 3 and "±" in printed and "offset" not in printed
