"""A turn-based game of your own, learned by self-play.

Two players take one to three stones in turn, and whoever takes the last one wins. The way to win is to
leave a multiple of four.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, Space
from pettingzoo import AECEnv

import greenroom

MOST_STONES = 15


class Stones(AECEnv):
    def __init__(self) -> None:
        self.possible_agents = ["first", "second"]
        self.random = np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        return Dict(stones=Discrete(MOST_STONES + 1), action_mask=MultiBinary(3))

    def action_space(self, agent: str) -> Space:
        return Discrete(3, start=1)

    def observe(self, agent: str) -> dict[str, Any]:
        return seen(self.stones)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.stones = int(self.random.integers(5, MOST_STONES + 1))
        self.agents, self.agent_selection = self.possible_agents[:], "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, False),
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action: int) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.stones -= action
        self.agent_selection = "second" if mover == "first" else "first"
        if not self.stones:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def seen(stones: int) -> dict[str, Any]:
    return {"stones": stones, "action_mask": np.arange(1, 4) <= stones}


if __name__ == "__main__":
    run = greenroom.train(Stones, self_play=True, steps=100_000, serial=True)
    match = greenroom.evaluate(run.run_dir, episodes=200, opponents={"second": "random"})
    print("Against a random player it won {wins} games and lost {losses}.".format(**match))
    policy = greenroom.load_policy(run.run_dir, agent="first")
    print("From 9, 10 and 11 stones it takes", *(policy.act(seen(stones)) for stones in (9, 10, 11)))
