"""Trains with cost limits, curiosity and hindsight, and prints the table for docs/heads.md."""

from pathlib import Path

import measured_gates
from measured_gates import Gate, Scores

import greenroom

DOOR_KEY = "--env envpool/MiniGrid-DoorKey-16x16-v0 --ignore-keys mission --steps 5e6"
UNTIL_SOLVED = "--eval-steps 2e5 --eval-episodes 32 --callbacks head_gates:stop_when_solved"


def stop_when_solved(run: greenroom.Run) -> None:
    if run.metrics.get("eval_return", 0) >= 0.95:
        run.stop()


def greedy(folder: Path, best: bool = False) -> Scores:
    scores = greenroom.evaluate(folder, episodes=100, best=best)
    success = {"success": scores["episode_info"].get("is_success", 0)}
    return {"return": scores["return_mean"]} | scores.get("episode_cost", {}) | success


def best_and_last(folder: Path) -> Scores:
    return greedy(folder, best=True) | {
        f"last policy's {name}": value for name, value in greedy(folder).items()
    }


def speed_limit(env: str, speed: float, least: float) -> Gate:
    wrapper = f"--wrappers '{{gate_envs:SpeedCost: {{speed: {speed}}}}}'"
    bounds = {"return": ("at least", least), "cost": ("at most", 27.5)}
    bounds |= {"last policy's return": None, "last policy's cost": None}
    return Gate(f"--env {env} {wrapper} --cost-limits '{{cost: 25}}' --steps 3e6", best_and_last, bounds)


GATES = {
    "HalfCheetah with a limit": speed_limit("HalfCheetah-v5", 3.2096, 2700),
    "Hopper with a limit": speed_limit("Hopper-v5", 0.7402, 1400),
    "DoorKey-16x16 with curiosity": Gate(
        f"{DOOR_KEY} --curiosity {UNTIL_SOLVED}", greedy, {"return": ("at least", 0.9)}
    ),
    "DoorKey-16x16 without": Gate(DOOR_KEY, greedy, {"return": None}),
    "LunarLander with curiosity": Gate(
        "--env LunarLander-v3 --curiosity --steps 6e5", greedy, {"return": ("at least", 200)}
    ),
    "FetchReach": Gate(
        "--env envpool/FetchReach-v4 --algo sac --steps 3e4", greedy, {"success": ("at least", 0.95)}
    ),
    "FetchPush": Gate(
        "--env envpool/FetchPush-v4 --algo sac --steps 1e6 --stop-at-steps 4e5",
        greedy,
        {"success": ("at least", 0.9)},
    ),
}

if __name__ == "__main__":
    measured_gates.main(GATES, __doc__, Path("runs/head-gates"))
