"""The ways to look at a run."""

import imageio.v2 as imageio
import pytest
import tensorflow as tf
from matplotlib.figure import Figure

import greenroom
from greenroom import cli
from greenroom.cli import doctor
from greenroom.core import yaml_files
from greenroom.learner.algorithms.registry import BUILT_IN as ALGORITHMS


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    common = {"serial": True, "metrics_port": 0, "steps": 20_000, "eval_seconds": 0.01}
    variants = [{"seed": 0}, {"seed": 1}, {"seed": 0, "clip": 0.1}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 0)
        return [
            greenroom.train("CartPole-v1", run_dir=folder / f"$_{i}$", **common, **v)
            for i, v in enumerate(variants)
        ]


def test_tensorboard_events_hold_the_figures_of_metrics_jsonl(runs):
    (path,) = (runs[0].run_dir / "tensorboard").iterdir()
    events = tf.compat.v1.train.summary_iterator(str(path))
    found = [
        (e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == "loss/value/reward"
    ]
    expected = [
        (r["env_steps"], pytest.approx(r["loss"]["value/reward"])) for r in runs[0].history if "loss" in r
    ]
    assert found == expected != []


def test_greedy_evaluations_run_beside_training_and_change_nothing(runs, train):
    assert any(record.get("eval_return", 0) >= 8 for record in runs[0].history)
    alone = train("CartPole-v1", steps=20_000, eval_seconds=0)
    assert not any("eval_return" in record for record in alone.history)
    assert alone.policy.weights.vector.tolist() == runs[0].policy.weights.vector.tolist()


def test_a_plot_joins_seeds_in_a_band_and_keeps_other_settings_apart(runs, tmp_path, monkeypatch):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *a, **k: (drawn.append(figure), save(figure, *a, **k))
    )
    cli.main(["plot", *(str(run.run_dir) for run in runs), "--out", str(tmp_path / "p.png")])
    labels = [text.get_text() for text in drawn[0].legends[0].get_texts()]
    assert labels == ["ppo CartPole-v1 clip=0.2 (2 runs: mean and range)", "ppo CartPole-v1 clip=0.1"]
    assert {"return_mean", "loss/policy", "loss/value/reward"} <= {axes.get_title() for axes in drawn[0].axes}
    assert imageio.imread(tmp_path / "p.png").std() > 0


def test_a_folder_of_runs_is_plotted_as_its_runs(runs, tmp_path):
    together = greenroom.plot(runs[0].run_dir.parent, out=tmp_path / "together.png")
    apart = greenroom.plot(*sorted(run.run_dir for run in runs), out=tmp_path / "apart.png")
    assert together.read_bytes() == apart.read_bytes()


def test_a_video_of_an_environment_that_cannot_draw_is_refused(train, tmp_path):
    run = train("envs:Matching-v0", steps=10)
    with pytest.raises(greenroom.UsageError, match="must take the keyword render_mode"):
        greenroom.evaluate(run.run_dir, video=tmp_path / "v.mp4")


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("--env CartPole-v1 --lr 1e-3", "Did you mean '--learning-rate'"),
        ("--env CartPole-v1 --gamma=0.9", "Did you mean '--discount'"),
        ("CartPole-v1", "as in --env CartPole-v1"),
        ("--env maze.py:Corridor", "as in maze:Corridor"),
        ("--env CartPole-v1 --env-kwargs size=6", "write '{KEY: VALUE"),
    ],
)
def test_a_newcomers_slip_gets_the_right_hint(capsys, words, hint):
    with pytest.raises(SystemExit):
        cli.main(["train", *words.split()])
    assert hint in capsys.readouterr().err


def test_a_video_has_a_frame_for_each_step(runs, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    result = greenroom.evaluate(runs[0].run_dir, video=runs[0].run_dir / "v.mp4")
    with imageio.get_reader(runs[0].run_dir / "v.mp4") as video:
        assert video.count_frames() == result["episode_length"]
        assert video.get_data(0).shape == (400, 600, 3)


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"env_kwargs": {"longest_delay": 0.1}, "epochs": 1}, "The actors were the limit"),
        ({"epochs": 300, "hidden": [256, 256]}, "The learner was the limit"),
    ],
)
def test_the_summary_names_the_limit(train, capsys, settings, verdict):
    train("envs:Unreliable-v0", steps=600, num_envs=4, **settings)
    assert verdict in capsys.readouterr().out


def test_list_and_config_show_what_train_would_use(runs, capsys):
    cli.main(["list"])
    listing = capsys.readouterr().out
    assert all(f"\n  {name} " in listing for name in ALGORITHMS) and "epochs=8|6@600,000steps" in listing
    cli.main(
        [
            "config",
            "--env",
            "CartPole-v1",
            "--serial",
            "--metrics-port",
            "0",
            "--steps",
            "2e4",
            "--eval-seconds",
            ".01",
        ]
    )
    shown = yaml_files.parse(capsys.readouterr().out, "the output")
    assert shown.items() >= yaml_files.read_mapping(runs[0].run_dir / "config.yaml").items()


def test_the_doctor_names_why_a_card_is_unusable(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "PCI_DEVICES", tmp_path)
    cli.main(["doctor"])
    assert "learner will use the CPU" in capsys.readouterr().out

    (tmp_path / "card").mkdir()
    (tmp_path / "card/vendor").write_text("0x10de\n")
    (tmp_path / "card/class").write_text("0x030200\n")
    with pytest.raises(greenroom.RunError, match="CUDA_VISIBLE_DEVICES hides it"):
        doctor.examine()

    def no_driver(name):
        raise OSError(name)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr("ctypes.CDLL", no_driver)
    assert "no CUDA support" in doctor.why_unusable(is_built_with_cuda=False)
    assert "driver (libcuda.so.1) is missing" in doctor.why_unusable(is_built_with_cuda=True)
