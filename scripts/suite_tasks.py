"""The tasks by which the defaults are judged. The peers import this too, so it needs no Greenroom."""

from typing import NamedTuple


class Task(NamedTuple):
    family: str
    env: str
    steps: int
    flags: str = ""  # Only what the task cannot do without.

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2].removeprefix("envpool/").removeprefix("popgym-")


NO_TEXT = "--ignore-keys mission"
TUNED = [
    Task("classic control", "CartPole-v1", 100_000),
    Task("classic control", "envpool/Acrobot-v1", 100_000),
    Task("classic control", "envpool/Pendulum-v1", 200_000),
    Task("classic control", "envpool/MountainCarContinuous-v0", 200_000),
    Task("Box2D", "envpool/LunarLander-v3", 300_000),
    Task("Box2D", "envpool/LunarLanderContinuous-v3", 300_000),
    Task("Box2D", "envpool/BipedalWalker-v3", 200_000),
    Task("MuJoCo", "envpool/HalfCheetah-v5", 200_000),
    Task("MuJoCo", "envpool/Hopper-v5", 200_000),
    Task("MuJoCo", "envpool/Walker2d-v5", 200_000),
    Task("MuJoCo", "envpool/Ant-v5", 100_000),
    Task("DeepMind Control", "envpool/CartpoleSwingup-v1", 200_000),
    Task("DeepMind Control", "envpool/FingerSpin-v1", 200_000),
    Task("MinAtar", "suite_envs:MinAtar/Breakout-v1", 300_000),
    Task("MiniGrid", "MiniGrid-DoorKey-5x5-v0", 100_000, NO_TEXT),
    Task("POPGym", "popgym:popgym-RepeatFirstEasy-v0", 200_000, "--memory gru"),
    Task("highway-env", "envpool/HighwayFast-v0", 50_000),
    Task("operations", "suite_envs:Inventory-v0", 150_000),
]
# No default may be chosen by its score on these.
UNSEEN = [
    Task("MuJoCo", "Reacher-v5", 100_000),
    Task("MuJoCo", "InvertedDoublePendulum-v5", 100_000),
    Task("DeepMind Control", "envpool/WalkerWalk-v1", 100_000),
    Task("DeepMind Control", "envpool/BallInCupCatch-v1", 100_000),
    Task("MinAtar", "suite_envs:MinAtar/SpaceInvaders-v1", 150_000),
    Task("MiniGrid", "MiniGrid-LavaGapS5-v0", 100_000, NO_TEXT),
    Task("POPGym", "popgym:popgym-HigherLowerEasy-v0", 100_000),
    Task("operations", "suite_envs:Battery-v0", 150_000),
    Task("operations", "suite_envs:Autoscaler-v0", 150_000),
]
