"""What benchmark.py times, and against whom."""

import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from peers.measuring import SOLVED_RETURN


class Peer(NamedTuple):
    venv: str
    packages: list[str]
    command: list[str]
    python: str = sys.executable


class Workload(NamedTuple):
    title: str
    settings: dict[str, Any]  # Greenroom's, which the peers match
    peers: tuple[str, ...]
    variants: tuple[str, ...] = ()  # Each gives a further row, with these flags for Greenroom.
    torch_threads: int = 1  # Large products gain from a second.

    @property
    def is_race(self) -> bool:
        return "stop_at_return" in self.settings


SUITE_PACKAGES = ["gymnasium[mujoco]", "minatar", "minigrid", "popgym"]
COMMON = ["torch==2.13.0", "envpool", "psutil"]
BASELINES, RLLIB = (
    [*COMMON, "stable-baselines3==2.9.*", "sbx-rl==0.28.*", "optuna", "minari[hdf5]", *SUITE_PACKAGES],
    [*COMMON, "ray[rllib]==2.61.*", "mujoco", "imageio", "pettingzoo", "mpe2"],
)
PEERS = {
    "SBX": Peer("baselines", BASELINES, ["stable_baselines.py", "sbx"]),
    "SB3": Peer("baselines", BASELINES, ["stable_baselines.py", "stable_baselines3"]),
    # It needs NumPy 1, which has no build for Python 3.14.
    "Sample Factory": Peer("sample-factory", [*COMMON, "sample-factory==2.1.1"], ["factory.py"], "3.11"),
    "RLlib PPO": Peer("rllib", RLLIB, ["rllib.py", "ppo"]),
    "RLlib APPO": Peer("rllib", RLLIB, ["rllib.py", "appo"]),
}
AGAIN = ", run again"  # After a variant's flags: the second run, which finds its update compiled.
SB = ("SBX", "SB3")
WITH_PPO = (*SB, "Sample Factory", "RLlib PPO")


def python_of(peer: Peer, folder: Path) -> Path:
    """That of the peer's own virtual environment, which is made if it is missing."""
    python = folder.absolute() / peer.venv / "bin/python"
    if not python.exists():
        uv = (sys.executable, "-m", "uv", "--quiet", "--no-config")
        subprocess.run([*uv, "venv", "--python", peer.python, python.parents[1]], check=True)
        subprocess.run([*uv, "pip", "install", "--compile", "--python", python, *peer.packages], check=True)
    return python


CARTPOLE = {
    "env": "CartPole-v1",
    "algo": "ppo",
    "num_envs": 64,
    "unroll_length": 32,
    "epochs": 1,
    "minibatches": 1,
    "hidden": [64, 64],
}
CHEETAH = CARTPOLE | {"env": "envpool/HalfCheetah-v5", "epochs": 2, "minibatches": 4, "activation": "tanh"}
PONG = {
    "env": "ALE/Pong-v5",
    "algo": "ppo",
    "num_envs": 16,
    "unroll_length": 32,
    "epochs": 1,
    "minibatches": 2,
    "precision": "float32",
}
RACE = {"env": "CartPole-v1", "stop_at_return": SOLVED_RETURN}
REPLAY = {"num_envs": 32, "hidden": [128, 128], "activation": "relu", "batch_size": 256}
DQN = REPLAY | {"env": "CartPole-v1", "algo": "dqn", "unroll_length": 8, "replay_ratio": 8}
DDPG = REPLAY | {"env": "envpool/HalfCheetah-v5", "algo": "ddpg", "unroll_length": 2, "replay_ratio": 64}
DDPG["layer_norm"] = False  # The peers have none.
SAC = DDPG | {"algo": "sac"}
SAC_PICTURES = {
    "env": "python_envs:Camera",
    "algo": "sac",
    "num_envs": 16,
    "unroll_length": 4,
    "batch_size": 256,
    "replay_ratio": 8,
    "replay_start": 256,
    "replay_size": 100_000,
}
PONG_DQN = {
    "env": "ALE/Pong-v5",
    "algo": "dqn",
    "num_envs": 16,
    "unroll_length": 8,
    "batch_size": 128,
    "replay_ratio": 4,
    "replay_size": 10**6,
    "replay_start": 256,
}
GAME = {"num_envs": 64, "unroll_length": 32, "epochs": 4, "minibatches": 8, "hidden": [128, 128]}

WORKLOADS = {
    "W1": Workload("PPO CartPole", CARTPOLE, WITH_PPO),
    "W2": Workload("PPO HalfCheetah", CHEETAH, WITH_PPO),
    # Only here is RLlib's APPO a match for its PPO.
    "W3": Workload("PPO Pong", PONG, (*WITH_PPO, "RLlib APPO"), torch_threads=2),
    "W4": Workload("CartPole to 475", RACE, WITH_PPO, ("--serial", AGAIN, f"--serial{AGAIN}")),
    "W5": Workload("DQN CartPole", DQN, SB),
    "W6": Workload("DDPG HalfCheetah", DDPG, SB),
    "W7": Workload("SAC HalfCheetah", SAC, SB),
    "X0": Workload("PPO CartPole with its default settings", {"env": "CartPole-v1"}, ()),
    "X1": Workload("W1 with 8 environments", CARTPOLE | {"num_envs": 8}, SB),
    "X2": Workload("W1 with 4,096 environments", CARTPOLE | {"num_envs": 4096}, SB, torch_threads=2),
    "X3": Workload("W1 with 512×512 networks", CARTPOLE | {"hidden": [512, 512]}, SB, torch_threads=2),
    "X4": Workload("W1 with an LSTM", CARTPOLE | {"memory": "lstm"}, ("Sample Factory",)),
    "X5": Workload(
        "W1 with nested observations, in Python", CARTPOLE | {"env": "python_envs:nested"}, ("SB3",)
    ),
    "X6": Workload(
        "16 environments that wait 2 ms on average",
        CARTPOLE | {"env": "python_envs:slow", "num_envs": 16},
        SB,
    ),
    "X7": Workload("DQN Pong", PONG_DQN, ("SB3",), torch_threads=2),
    "X8": Workload("SAC on 64×64 pictures", SAC_PICTURES, ("SB3",), torch_threads=2),
    "H1": Workload(
        "as W1",
        CARTPOLE,
        (),
        (
            "--cost-limits '{reward: 100}'",
            "--curiosity",
            "--callbacks python_envs:idle",
            "--eval-steps 200000",
            "--learners 2 --actors 2",
        ),
    ),
    "H2": Workload("as W2", CHEETAH, (), ("--cost-limits '{x_velocity: 100}'", "--curiosity")),
    "H3": Workload("as W3", PONG, (), ("--curiosity",)),
    "H4": Workload(
        "SAC FetchReach",
        {"env": "envpool/FetchReach-v4", "algo": "sac", "hindsight": False, "replay_start": 256},
        (),
        ("--hindsight",),
    ),
    "G1": Workload("PPO simple_spread", GAME | {"env": "mpe2.simple_spread_v4:parallel_env"}, ("RLlib PPO",)),
    "G2": Workload(
        "PPO Connect Four",
        GAME | {"env": "pettingzoo.classic.connect_four_v3:env"},
        ("RLlib PPO",),
        ("--self-play --pool-steps 1000 --pool-size 32",),
    ),
    "G3": Workload(
        "A cheap game of 2 agents",
        {"env": "python_envs:Crowd"},
        (),
        (
            "--env-kwargs '{agents: 20}'",
            "--env-kwargs '{agents: 200}'",
            "--env-kwargs '{agents: 8}' --config own_policies.yaml",
        ),
    ),
}
HEADLINE = [name for name in WORKLOADS if name.startswith("W")] + ["X3", "X7", "X8"]
