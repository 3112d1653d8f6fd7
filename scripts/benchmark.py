"""Runs the workloads on Greenroom and on its peers in one go, and prints the table for docs/speed.md.

Greenroom runs as users get it: from the command line, on a private Ray, with its metrics and
checkpoints on. Each peer has a virtual environment of its own under --peers, which is made if it is missing.
Only real transitions that were trained on count, over a steady stretch after a warm-up.
"""

import argparse
import collections
import contextlib
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import psutil
from peers.measuring import MOST_SECONDS_TO_SOLVE, SOLVED_RETURN, WARM_UP_SECONDS, megabytes, read_result
from peers.workloads import AGAIN, HEADLINE, PEERS, WORKLOADS, Peer, Workload, python_of

from greenroom.cli.flags import flag

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import training

PEER_SCRIPTS = Path(__file__).parent / "peers"
RIVAL_SHARE = 0.7  # A peer below this share of the fastest peer's speed runs only once.
SECONDS_TO_START = 45
Figures = dict[str, float]  # by system


def greenroom_rate(flags: list[Any], seconds: float) -> tuple[float, float]:
    """Steps a second, and megabytes."""
    with (
        tempfile.TemporaryDirectory() as folder,
        training(folder, "--steps", 1e12, *flags, cwd=PEER_SCRIPTS) as run,
    ):
        steady = run.next_record()["time_s"] + WARM_UP_SECONDS
        time.sleep(WARM_UP_SECONDS + seconds + 1)
        first, *_, last = [record for record in run.history() if record["time_s"] >= steady]
        for actor in run.parts("Actor")[:1]:
            print(f"  an actor holds {megabytes(actor):,.0f} MB", file=sys.stderr)
        memory = megabytes(psutil.Process(run.process.pid))
    return (last["env_steps"] - first["env_steps"]) / (last["time_s"] - first["time_s"]), memory


def greenroom_result(workload: Workload, variant: str, seed: int, seconds: float) -> tuple[float, float]:
    flags: list[Any] = ["--seed", seed]
    for name, value in workload.settings.items():
        if isinstance(value, bool):
            flags.append(flag(name if value else f"no_{name}"))
        else:
            flags += [flag(name), *(value if isinstance(value, list) else [value])]
    if not workload.is_race:
        return greenroom_rate([*flags, *shlex.split(variant)], seconds)
    with tempfile.TemporaryDirectory() as folder:
        cache = {"XDG_CACHE_HOME": f"{folder}/cache"}  # So the first start is a cold one.
        for attempt in range(1 + (AGAIN in variant)):
            own = shlex.split(variant.replace(AGAIN, ""))
            with training(f"{folder}/{attempt}", *flags, *own, environment=cache) as run:
                run.process.wait()
                last = run.history()[-1]
    return last["time_s"] if last["return_mean"] >= SOLVED_RETURN else math.inf, math.nan


def peer_result(
    peer: Peer, workload: Workload, seed: int, options: argparse.Namespace
) -> tuple[float, float]:
    python = python_of(peer, options.peers)
    described = workload.settings | {
        "pool": workload.settings["env"].rpartition("/")[2],
        "until_solved": workload.is_race,
        "torch_threads": workload.torch_threads,
        "seed": seed,
        "began": time.time(),
        "seconds": options.seconds,
    }
    script, *arguments = peer.command
    command = [python, PEER_SCRIPTS / script, *arguments, json.dumps(described)]
    seconds = MOST_SECONDS_TO_SOLVE if workload.is_race else options.seconds
    return run_peer(command, seconds + SECONDS_TO_START)


def run_peer(command: list[Any], most_seconds: float) -> tuple[float, float]:
    """NaN if it gives no result. It is killed either way, since some peers hang as they end."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "errors").open("w") as errors:
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": scratch}
        process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment)
        reading = ThreadPoolExecutor(1).submit(read_result, process.stdout)
        result = reading.result() if wait([reading], most_seconds).done else None
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        if not result:
            print(Path(errors.name).read_text()[-2000:], file=sys.stderr)
    return result or (math.nan, math.nan)


def measure(name: str, options: argparse.Namespace) -> tuple[Figures, Figures]:
    """The median figures of Greenroom's variants and of the peers. They take turns, to share any drift."""
    workload = WORKLOADS[name]
    variants = ("", *workload.variants)
    peers = [peer for peer in options.against if peer in workload.peers]
    results = collections.defaultdict(list)
    rivals = peers
    for seed in range(options.repeats):
        for system in (*variants, *rivals):
            if system in PEERS:
                figure, memory = peer_result(PEERS[system], workload, seed, options)
            else:
                figure, memory = greenroom_result(workload, system, seed, options.seconds)
            print(f"{name} {system or 'Greenroom'}: {figure:,.1f}, in {memory:,.0f} MB", file=sys.stderr)
            results[system].append(figure)
        speeds = {peer: results[peer][0] ** (-1 if workload.is_race else 1) for peer in peers}
        rivals = [peer for peer in peers if speeds[peer] >= RIVAL_SHARE * np.nanmax([0, *speeds.values()])]
    medians = {system: statistics.median(figures) for system, figures in results.items()}
    return {variant: medians[variant] for variant in variants}, {peer: medians[peer] for peer in peers}


def rows(name: str, own: Figures, peers: Figures, columns: list[str]) -> list[list[str]]:
    workload = WORKLOADS[name]
    form, unit, power = (".1f", "seconds", -1) if workload.is_race else (",.0f", "steps/s", 1)
    table = []
    for variant, figure in own.items():
        label = f"{name} {workload.title}, {unit}"
        if variant:
            flags = variant.replace(AGAIN, "")
            label = name + f" with `{flags}`" * bool(flags) + AGAIN * (AGAIN in variant)
        cells = {
            peer: ("" if variant else f"{other:{form}} ") + f"({(figure / other) ** power:.2f}×)"
            if other < math.inf
            else "no result"
            for peer, other in peers.items()
        }
        table.append([label, f"**{figure:{form}}**", *(cells.get(peer, "") for peer in columns)])
    return table


def draw(results: dict[str, tuple[Figures, Figures]], path: Path) -> None:
    count = -(-len(results) // 3)
    figure, grid = plt.subplots(count, 3, figsize=(12, 2.1 * count), squeeze=False, layout="constrained")
    for axes, (name, (own, peers)) in zip(grid.flat, results.items(), strict=False):
        workload = WORKLOADS[name]
        shown = {"Greenroom": own[""]} | {peer: value for peer, value in peers.items() if value < math.inf}
        bars = axes.barh(list(shown), shown.values(), color=["#2e8b57"] + ["#b0b0b0"] * len(peers))
        axes.bar_label(bars, fmt="{:.1f}" if workload.is_race else "{:,.0f}", padding=3)
        unit = "seconds, less is better" if workload.is_race else "steps/s"
        axes.set(xticks=[], xlim=(0, 1.3 * max(shown.values())), ylim=(len(PEERS) + 0.6, -0.6))
        axes.set_title(f"{workload.title}\n{unit}", loc="left", fontsize=10)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    for unused in grid.flat[len(results) :]:
        unused.remove()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=HEADLINE, help=f"Of {', '.join(WORKLOADS)}.")
    parser.add_argument("--against", nargs="*", choices=PEERS, default=[*PEERS])
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3, help="The median is reported.")
    parser.add_argument("--chart", type=Path, help="A picture to write.")
    options = parser.parse_args()

    results = {name: measure(name, options) for name in options.workloads}
    table = [["Workload", "Greenroom", *options.against], ["---", *["--:"] * (1 + len(options.against))]]
    table += [row for name, result in results.items() for row in rows(name, *result, options.against)]
    print(*(f"| {' | '.join(row)} |" for row in table), sep="\n")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
