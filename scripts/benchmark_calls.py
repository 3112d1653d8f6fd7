"""Times what users do with a trained run, on small and large inputs, beside Stable-Baselines3."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import grpc
from peers.calls import EPISODES, POLICIES, REPLAY_STEPS, observations, seconds
from peers.measuring import read_result
from peers.workloads import PEERS, python_of

import greenroom
from greenroom.core.rollout import blank
from greenroom.learner.sources.replay_buffer import ReplayBuffer
from greenroom.protos import codec, greenroom_pb2, greenroom_pb2_grpc
from greenroom.run import jobs
from greenroom.serving import serving
from greenroom.storage.replay_files import ReplayFiles

PEER_SCRIPTS = Path(__file__).parent / "peers"
RUNS, LINES = (3, 100), 3600  # An hour of metrics in each.
Row = tuple[str, str, float]  # The peer's name for it, its label, and its seconds.


def trained(kind: str, folder: Path) -> Path:
    """With the networks that SB3 has by default."""
    network = {"hidden": [64, 64]} if kind != "pictures" else {}
    sizes = {"steps": 64, "num_envs": 16, "unroll_length": 4, "epochs": 1, "minibatches": 1}
    env = POLICIES[kind][0]
    return greenroom.train(env, run_dir=folder / kind, serial=True, quiet=True, **sizes, **network).run_dir


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "greenroom", *map(str, words)], check=True, capture_output=True)


def acting(runs: dict[str, Path]) -> Iterator[Row]:
    for kind, (_, counts) in POLICIES.items():
        policy = greenroom.load_policy(runs[kind])
        for count in counts:
            seen = observations(policy.spec.observation_space, count)
            yield f"act {kind} {count}", f"`act` on {kind}, {count:,} at once", seconds(policy.act, seen)
    for kind in ("vectors", "pictures"):
        space = greenroom.load_policy(runs[kind]).spec.observation_space
        with serving(runs[kind], port=0) as address, grpc.insecure_channel(address) as channel:
            for count in (1, POLICIES[kind][1][-1]):
                request = greenroom_pb2.ActRequest()
                codec.encode(
                    observations(space, count).reshape(-1, *space.shape), request.observations["observation"]
                )
                act = greenroom_pb2_grpc.PolicyStub(channel).Act
                yield "", f"`serve` on {kind}, {count:,} at once", seconds(act, request)


def playing(run: Path) -> Iterator[Row]:
    for count in EPISODES:
        yield (
            f"evaluate {count}",
            f"`evaluate`, {count} episodes",
            seconds(greenroom.evaluate, run, episodes=count),
        )
        yield "", "The same as a command", seconds(command, "eval", run, "--episodes", count)
    import minari  # noqa: F401 (The peer's time leaves out its imports too.)

    for count in EPISODES:
        taken = seconds(greenroom.record, run, episodes=count, dataset=run / f"a{count}", repeat_for=0)
        yield f"record {count}", f"`record`, {count} episodes", taken
        words = ("record", run, "--episodes", count, "--dataset", run / f"b{count}")
        yield "", "The same as a command", seconds(command, *words, repeat_for=0)


def comparing(run: Path, folder: Path) -> Iterator[Row]:
    line = (run / "metrics.jsonl").read_text().splitlines(keepends=True)[-1]
    for count in RUNS:
        for index in range(count):
            copy = shutil.copytree(run, folder / f"{count}" / f"{index}")
            (copy / "metrics.jsonl").write_text(line * LINES)
        yield "", f"`compare`, {count} runs of an hour", seconds(greenroom.compare, folder / f"{count}")


def keeping_replay(folder: Path) -> Iterator[Row]:
    """What a checkpoint and a resume do with all of it. Later checkpoints write only what is new."""
    for kind, steps in REPLAY_STEPS.items():
        config, spec, *_ = jobs.new({"env": POLICIES[kind][0], "algo": "sac", "replay_size": steps})
        full, empty = ReplayBuffer(spec, config), ReplayBuffer(spec, config)
        rollout = blank(spec, config.unroll_length, 1000, 1, 0)
        rollout.weights[:] = 1
        while full.size < steps:
            full.insert(rollout)
        files = ReplayFiles(folder / f"replay of {kind}", config, 1)
        yield f"save {kind}", f"Saving a replay of {steps:,} {kind}", seconds(save, full, files, repeat_for=0)
        yield f"load {kind}", "Loading it", seconds(load, empty, files, repeat_for=0)


def save(buffer: ReplayBuffer, files: ReplayFiles) -> None:
    while increment := buffer.increment():
        files.append(0, 0, increment)


def load(buffer: ReplayBuffer, files: ReplayFiles) -> None:
    files.load(lambda rank, policy, segment: buffer.restore(segment))


def text(duration: float) -> str:
    unit, scale = ("s", 1) if duration >= 0.9995 else ("ms", 1e3) if duration >= 0.9995e-3 else ("µs", 1e6)
    return f"{duration * scale:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    python = python_of(PEERS["SB3"], parser.parse_args().peers)
    peer = read_result(
        subprocess.check_output([python, PEER_SCRIPTS / "sb3_calls.py"], text=True).splitlines()
    )
    sys.path.append(str(PEER_SCRIPTS))
    os.environ["PYTHONPATH"] = str(PEER_SCRIPTS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        runs = {kind: trained(kind, folder) for kind in POLICIES}
        print("| Call | Greenroom | SB3 |\n|---|--:|--:|")
        run = runs["vectors"]
        for rows in (acting(runs), comparing(run, folder), playing(run), keeping_replay(folder)):
            for name, label, own in rows:
                other = f"{text(peer[name])} ({peer[name] / own:.1f}×)" if name else ""
                print(f"| {label} | **{text(own)}** | {other} |", flush=True)


if __name__ == "__main__":
    main()
