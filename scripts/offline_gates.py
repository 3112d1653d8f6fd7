"""Records datasets as D4RL did, learns from them, and prints the tables for docs/offline.md.

The datasets and finished runs stay in --out, so the script can be stopped and run again.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import minari
import scoring
from minari.dataset.minari_storage import MinariStorage

import greenroom

SEEDS, EPISODES = range(2), 50
STEPS, STEPS_OF_EACH_PART = 1_000_000, 100_000  # Of the medium data, and of the mix.
EXPERT_RETURNS = {"Hopper-v5": 3300, "Walker2d-v5": 4500}
EXPERT_SEEDS = {"Hopper-v5": 0}  # With LOGGING_SEED, SAC is no expert there after its steps.
LOGGING_SEED, GOOD_RETURN = 100, 3000


def stop_when_good(run: greenroom.Run) -> None:
    if run.metrics.get("eval_return", 0) >= GOOD_RETURN:
        run.stop()


def trained(name: str, *flags: Any) -> tuple[dict[str, Any], Path]:
    def score(folder: Path) -> str:
        scoring.output(sys.executable, "-m", "greenroom", "train", "--serial", "--run-dir", folder, *flags)
        shutil.rmtree(folder / "replay", ignore_errors=True)
        lines = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
        curve = [(line["eval_env_steps"], line["eval_return"]) for line in lines if "eval_return" in line]
        return json.dumps(greenroom.evaluate(folder, episodes=EPISODES) | {"curve": curve})

    return scoring.kept(name, options, score)


def logger(env: str, kind: str) -> Path:
    """SAC's first policy, one that earns a third of an expert's return, or an expert."""
    stops = {
        "random": ("--stop-at-steps", 1),
        "medium": ("--stop-at-return", EXPERT_RETURNS[env] / 3),
        "expert": (),
    }
    seed = EXPERT_SEEDS.get(env, LOGGING_SEED) if kind == "expert" else LOGGING_SEED
    return trained(
        f"{env} {kind}", "--env", env, "--algo", "sac", "--steps", 3e5, "--seed", seed, *stops[kind]
    )[1]


def recorded(env: str, kind: str, steps: int) -> Path:
    path = options.out.resolve() / f"{env}-{kind}-{steps}"
    if not path.exists():
        # Walker2d improves so fast that its last policy is far ahead of the training return that stopped it.
        folder, playing = (
            logger(env, kind),
            {"greedy": False, "best": (env, kind) == ("Walker2d-v5", "medium")},
        )
        length = greenroom.evaluate(folder, episodes=200, **playing)["episode_length"]
        greenroom.record(folder, episodes=round(steps / length), dataset=path, **playing)
    return path


def dataset(env: str, kind: str) -> Path:
    if kind == "medium":
        return recorded(env, kind, STEPS)
    path = options.out.resolve() / f"{env}-mix"
    if not path.exists():
        first, *others = (recorded(env, part, STEPS_OF_EACH_PART) for part in ("random", "medium", "expert"))
        shutil.copytree(first, partial := path.with_suffix(".partial"), dirs_exist_ok=True)
        for other in others:
            MinariStorage.read(partial / "data").update_from_storage(MinariStorage.read(other / "data"))
        partial.rename(path)
    return path


def offline(env: str, kind: str, algo: str, seed: int) -> tuple[dict[str, Any], Path]:
    return trained(
        f"{env} {kind} {algo} {seed}", "--dataset", dataset(env, kind), "--algo", algo, "--seed", seed
    )


def shown(values: list[float]) -> str:
    return ", ".join(f"{value:,.0f}" for value in values)


def learn_offline(env: str) -> None:
    for kind in ("medium", "mix"):
        data = minari.MinariDataset(dataset(env, kind) / "data")
        logged = sum(episode.rewards.sum() for episode in data) / len(data)
        scores = [
            [offline(env, kind, algo, seed)[0]["return_mean"] for seed in SEEDS] for algo in ("bc", "iql")
        ]
        print(
            f"| {env} | {kind} | {data.total_steps:,} | {logged:,.0f} | {' | '.join(map(shown, scores))} |",
            flush=True,
        )


def mix_logs(env: str) -> None:
    for label, flags in (("without", ()), ("with", ("--dataset", dataset(env, "medium")))):
        task = (
            "--env",
            env,
            "--algo",
            "sac",
            "--steps",
            3e5,
            "--eval-steps",
            5000,
            "--callbacks",
            "offline_gates:stop_when_good",
        )
        runs = [trained(f"{env} sac {label} {seed}", *task, *flags, "--seed", seed)[0] for seed in SEEDS]
        steps = [
            next((steps for steps, score in run["curve"] if score >= GOOD_RETURN), float("inf"))
            for run in runs
        ]
        print(
            f"| {env} to {GOOD_RETURN:,} | SAC {label} the medium data | {shown(steps)} |",
            flush=True,
        )


def go_on(env: str, algo: str, steps: float) -> None:
    for seed in SEEDS:
        clone, folder = offline(env, "medium", "bc", seed)
        flags = (
            "--init-from",
            folder,
            "--algo",
            algo,
            "--steps",
            steps,
            "--eval-steps",
            steps / 30,
            "--seed",
            seed,
        )
        run = trained(f"{env} {algo} from bc {seed}", *flags)[0]
        lowest = min(score for _, score in run["curve"])
        scores = " | ".join(shown([one]) for one in (clone["return_mean"], lowest, run["return_mean"]))
        print(f"| {env} | {algo} | {steps:,.0f} | {seed} | {scores} |", flush=True)


PARTS = {
    **{f"offline {env}": lambda env=env: learn_offline(env) for env in EXPERT_RETURNS},
    "mixed Walker2d-v5": lambda: mix_logs("Walker2d-v5"),
    **{f"ppo {env}": lambda env=env: go_on(env, "ppo", 3e5) for env in EXPERT_RETURNS},
    "sac Walker2d-v5": lambda: go_on("Walker2d-v5", "sac", 1e5),
}

if __name__ == "__main__":
    options = scoring.parser(__doc__, Path("runs/offline-gates")).parse_args()
    for name, run_part in PARTS.items():
        if scoring.is_chosen(name, options):
            run_part()
