import json
import re
import subprocess
import sys

import pytest
from running import Command

from greenroom import cli
from greenroom.core import yaml_files

SMALL = ["--serial", "--metrics-port", "0", "--num-envs", "4", "--unroll-length", "8", "--hidden", "8"]


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        cli.main(list(map(str, arguments)))
    message = capsys.readouterr().err
    assert exit.value.code == 2 and message.count("\n") == 1, message
    return message


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "file.yaml").write_text("env: CartPole-v1\nsteps: 5\nclip: 0.3\nreward-weights: 2\n")
    run = folder / "my rün [bold]$(x)'"
    cli.main(
        ["train", "--config", str(folder / "file.yaml"), "--steps", "1e2", "--run-dir", str(run), *SMALL]
    )
    return run


def test_flags_win_over_the_file_and_the_file_over_the_preset(run_dir):
    config = yaml_files.read_mapping(run_dir / "config.yaml")
    assert (config["steps"], config["clip"], config["reward_weights"], config["lambda"]) == (
        100,
        0.3,
        [2],
        [0.9],
    )


def test_none_unsets_what_a_file_has_set(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("env: CartPole-v1\nstop_at_return: 5\nmemory: gru")
    cli.main(["config", "--config", str(tmp_path / "c.yaml"), "--stop-at-return", "none", "--memory", "none"])
    shown = yaml_files.parse(capsys.readouterr().out, "the output")
    assert shown["stop_at_return"] is shown["memory"] is None


def test_eval_prints_one_json_object(run_dir, capsys):
    cli.main(["eval", str(run_dir), "--episodes", "19", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["episodes"] == 19 and result["return_mean"] == pytest.approx(2 * result["episode_length"])


def test_the_summary_names_a_next_command_that_works(run_dir, tmp_path, capsys):
    cli.main(["resume", str(run_dir), "--steps", "200", "--reward-weights", "2"])
    next_command = capsys.readouterr().out.rpartition("Next: greenroom ")[2]
    result = subprocess.run(
        f"{sys.executable} -m greenroom {next_command}", shell=True, capture_output=True, text=True
    )
    assert result.stdout.startswith("Mean return"), result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No environment is named"),
        ("--env Cartpole-v1", "Unknown environment 'Cartpole-v1'. Did you mean 'CartPole-v1'"),
        ("--env envpool/Pongg-v5", "Did you mean 'envpool/Pong-v5'"),
        ("--env nowhere:Thing-v0", "needs the module 'nowhere'"),
        ("--env CartPole-v1 --algo pop", "Unknown algorithm 'pop'. Did you mean 'ppo'"),
        ("--env CartPole-v1 --num-env 4", "Did you mean '--num-envs'"),
        ("--env CartPole-v1 --discount 1.5", "discount cannot be '1.5'.*less than or equal to 1"),
        ("--env CartPole-v1 --learning-rate -1e-3", "learning_rate cannot be '-1e-3'.*greater than 0"),
        ("--env CartPole-v1 --learning-rate nan", "learning_rate cannot be 'nan'"),
        ("--env CartPole-v1 --steps 2.5", "steps cannot be '2.5'"),
        ("--env CartPole-v1 --steps ten", "steps cannot be 'ten'"),
        ("--env CartPole-v1 --memory rnn", "'lstm' or 'gru'"),
        ("--env CartPole-v1 --num-envs 10 --actors 4", r"num_envs \(10\) must be a multiple of actors \(4\)"),
        ("--env CartPole-v1 --minibatches 7", r"must be a multiple of minibatches \(7\)"),
        ("--env envs:TradeOff-v0 --discount .9 .9 .9", "discount has 3 values, but the value heads are 2"),
        ("--env CartPole-v1 --serial --address auto", "cannot go with address"),
        ("--env CartPole-v1 --config missing.yaml", "Cannot read missing.yaml"),
        ("--env CartPole-v1 --algo dqn --replay-size 1e12", r"replay_size 1,000,000,000,000 needs"),
    ],
)
def test_bad_input_is_refused_in_a_line_and_leaves_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search(message, refusal(capsys, "train", *arguments.split()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: CartPole-v1\nsteps: 1\nsteps: 2", 'line 3: found duplicate key "steps"'),
        ("num_envs: 1\nnum-envs: 2", "'num_envs' is given twice"),
        ("lerning_rate: 1", "Did you mean 'learning_rate'"),
        ("env: CartPole-v1\nsteps: true", "steps cannot be True"),
        ("- env", "must hold lines of the form"),
        ("env: [CartPole", "line 1"),
    ],
)
def test_a_bad_file_is_refused(text, message, capsys, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    assert message in refusal(capsys, "train", "--config", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("module", "env", "extra"),
    [
        ("ale_py", "ALE/Pong-v5", "atari"),
        ("mujoco", "Hopper-v5", "mujoco"),
        ("Box2D", "LunarLander-v3", "box2d"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(module, env, extra, tmp_path):
    (tmp_path / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    with Command("train", "--env", env, cwd=tmp_path) as command:
        assert command.finish() == 2
        assert command.output.count("\n") == 1 and f"pip install '.[{extra}]'" in command.output


def test_a_run_is_never_overwritten_or_changed_beyond_its_checkpoint(run_dir, capsys, tmp_path):
    before = {path: path.read_bytes() for path in run_dir.rglob("*.*") if path.name != ".lock"}
    assert "already holds a run" in refusal(capsys, "train", "--env", "CartPole-v1", "--run-dir", run_dir)
    assert "hidden cannot change on resume" in refusal(capsys, "resume", run_dir, "--hidden", "9")
    assert "number of discounts" in refusal(capsys, "resume", run_dir, "--discount", ".9", ".8")
    assert "larger total with --steps" in refusal(capsys, "resume", run_dir)
    assert "not a run folder" in refusal(capsys, "eval", tmp_path / "typo")
    assert before == {path: path.read_bytes() for path in before}


def test_a_gpu_that_was_asked_for_and_is_missing_is_an_error(capsys, tmp_path):
    arguments = ["--env", "CartPole-v1", "--device", "gpu", "--run-dir", tmp_path, *SMALL]
    assert "finds no GPU" in refusal(capsys, "train", *arguments)


@pytest.mark.parametrize(
    "program",
    [
        "import greenroom",
        "from greenroom.cli import commands as c; c._parser(c.resolving.fields_of()).format_help()",
        "import greenroom; greenroom.resolve_config('Pendulum-v1', algo='ddpg')",
        "import greenroom, sys; assert greenroom.load_policy(sys.argv[1]).value([0, 0, 0, 0]).shape == (1,)",
        "import greenroom, sys; greenroom.evaluate(sys.argv[1])",
    ],
)
def test_neither_tensorflow_nor_ray_is_loaded_for(program, run_dir):
    check = "; import sys; print([name for name in ('tensorflow', 'keras', 'ray') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program + check, run_dir], text=True) == "[]\n"
