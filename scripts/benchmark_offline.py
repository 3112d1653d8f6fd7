"""Times the gradient steps of bc and iql beside d3rlpy's, with equal networks and batches.

The data has Walker2d's sizes and random values. d3rlpy gets the better of one thread and two.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import scoring
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from peers.workloads import Peer, python_of

import greenroom

D3RLPY = Peer("d3rlpy", ["torch==2.13.0", "d3rlpy"], ["d3rlpy_offline.py"])
EPISODES, LENGTH, BATCH_SIZE, SECONDS = 100, 1000, 256, 4


def write_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    observations = random.standard_normal((EPISODES, LENGTH + 1, 17), np.float32)
    actions, rewards = np.tanh(observations[:, 1:, :6]), observations[:, 1:, 0]
    is_last = np.broadcast_to(np.arange(LENGTH) == LENGTH - 1, rewards.shape)
    storage = MinariStorage.new(folder / "data", Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))
    storage.update_episodes(
        EpisodeBuffer(None, None, None, *parts, truncations=np.zeros(LENGTH, bool))
        for parts in zip(observations, actions, rewards, is_last, strict=True)
    )
    flat = {
        "observations": observations[:, :-1],
        "actions": actions,
        "rewards": rewards,
        "terminals": is_last,
    }
    np.savez(folder / "arrays", **{name: np.concatenate(array) for name, array in flat.items()})


def greenroom_rate(folder: Path, algo: str, hidden: list[int]) -> float:
    """With its held-out loss, metrics and checkpoints."""
    lines: list[dict] = []

    def watch(run: greenroom.Run) -> None:
        lines.append(run.metrics)
        if len(lines) > SECONDS + 1:
            run.stop()

    settings = {"algo": algo, "hidden": hidden, "batch_size": BATCH_SIZE, "steps": 1e12, "quiet": True}
    greenroom.train(dataset=folder, run_dir=folder / f"{algo}-{hidden[0]}", callbacks=[watch], **settings)
    first, last = lines[1], lines[SECONDS + 1]
    return (last["env_steps"] - first["env_steps"]) / BATCH_SIZE / (last["time_s"] - first["time_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    python = python_of(D3RLPY, parser.parse_args().peers)
    print("| Gradient steps a second | Greenroom | d3rlpy |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        write_data(folder := Path(scratch))
        for algo, hidden in ((algo, [width] * 2) for algo in ("bc", "iql") for width in (128, 256)):
            own = greenroom_rate(folder, algo, hidden)
            tasks = (
                json.dumps([algo, f"{folder}/arrays.npz", hidden, BATCH_SIZE, n, SECONDS]) for n in (1, 2)
            )
            peer = max(
                float(scoring.output(python, f"peers/{D3RLPY.command[0]}", task).split()[-1])
                for task in tasks
            )
            print(
                f"| `{algo}`, {hidden[0]}×{hidden[1]} | **{own:,.0f}** | {peer:,.0f} ({own / peer:.1f}×) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
