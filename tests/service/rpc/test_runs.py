"""Whole runs as processes, with the example clients as processes too."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from running import training

from greenroom.cli import main
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.greenroom_pb2_grpc import ControlStub

EXAMPLES = Path(__file__).parents[3] / "examples" / "clients"
CARTPOLE = ("--config", EXAMPLES / "cartpole.yaml", "--grpc-port", 0)


@contextlib.contextmanager
def clients(script, address, count, copies):
    command = [sys.executable, EXAMPLES / script, address, "CartPole-v1", str(copies)]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def assert_solved(run):
    assert run.finish() == 0
    last = run.history()[-1]
    assert last["return_mean"] >= 475 and last["dropped_steps"] < last["env_steps"] / 4
    assert "Traceback" not in run.output and "fork" not in run.output


def test_simulators_solve_cartpole_on_ray_though_one_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_TOKEN", "sesame-0123456789")
    with (
        training(tmp_path, *CARTPOLE, "--no-dashboard", "--num-envs", 64) as run,
        clients("simulator.py", run.endpoints()["simulators"], 3, 24) as (killed, *others),
    ):
        assert run.next_record()["return_mean"] < 475
        killed.kill()
        assert_solved(run)
        assert [process.wait(60) for process in others] == [0, 0]
        written = [
            run.output.encode(),
            *(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()),
        ]
    assert not any(b"sesame" in content for content in written)


@pytest.mark.long
def test_a_remote_actor_solves_cartpole(tmp_path):
    with (
        training(tmp_path, *CARTPOLE, "--serial") as run,
        clients("actor.py", run.endpoints()["simulators"], 1, 32) as (actor,),
    ):
        assert_solved(run)
        assert actor.wait(60) == 0


def test_a_run_with_its_own_actors_takes_clients_and_commands(tmp_path, capsys, monkeypatch):
    def command(*words):
        main([*map(str, words)])
        return capsys.readouterr().out.strip()

    def refusal(*words):
        with pytest.raises(SystemExit) as caught:
            command(*words)
        assert caught.value.code == 2
        return capsys.readouterr().err

    monkeypatch.setenv("GREENROOM_TOKEN", "sesame")
    folder = tmp_path / "run"
    # The run's own episodes last 3 steps, so any longer one came from outside.
    own = ("--env", "CartPole-v1", "--env-kwargs", "{max_episode_steps: 3}", "--grpc-port", 0, "--lag", 1000)
    with training(folder, *own, "--serial", "--steps", 1e9, "--unroll-length", 16, "--num-envs", 4) as run:
        assert run.next_record()["episode_length"] == 3
        with clients("actor.py", run.endpoints()["simulators"], 1, 16):
            run.next_record(lambda record: record["episode_length"] > 3)

        status = json.loads(command("status", folder, "--json"))
        assert status["state"] == "running" and status["env_steps"] > 0 and status["live_actors"] == 1
        with grpc.insecure_channel(run.endpoints()["control"]) as channel:
            # Clients that give up on their checkpoint must not harm the run.
            for timeout in (0.005, 0.01, 0.02):
                with contextlib.suppress(grpc.RpcError):
                    metadata = [("authorization", "Bearer sesame")]
                    ControlStub(channel).Checkpoint(
                        pb.CheckpointRequest(), timeout=timeout, metadata=metadata
                    )
        saved = Path(command("checkpoint", folder))
        assert saved.exists() and int(saved.stem) >= status["env_steps"]

        # A copy has the endpoints of the original, as the folder of a killed run has those of some other.
        shutil.copytree(folder, tmp_path / "copy")
        assert "No run is live" in refusal("stop", tmp_path / "copy")
        with monkeypatch.context() as patch:
            patch.delenv("GREENROOM_TOKEN")
            assert "Set the same GREENROOM_TOKEN" in refusal("stop", folder)

        assert command("stop", folder).startswith(f"Not running: {run.history()[-1]['env_steps']:,} steps")
        assert run.finish() == 0 and "Stopped after" in run.output
    assert "No run is live" in refusal("checkpoint", folder)
