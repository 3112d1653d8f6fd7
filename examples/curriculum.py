"""A curriculum: a lock whose only reward lies behind 24 right choices in a row, which chance never finds.

python examples/curriculum.py
greenroom train --env curriculum:Lock --callbacks curriculum:widen --eval-steps 2e4     (from this folder)
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import greenroom

LENGTH = 24
CODE = np.random.RandomState(0).randint(4, size=LENGTH)


class Lock(gymnasium.Env):
    observation_space, action_space = Discrete(LENGTH + 1), Discrete(4)
    level = 0  # An episode starts in any of so many last places; at 0, at the very first.

    def set_level(self, level: int) -> None:
        self.level = level

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.place = LENGTH - 1 - int(self.np_random.integers(self.level)) if self.level else 0
        return self.place, {}

    def step(self, action: int) -> tuple:
        is_right = action == CODE[self.place]
        self.place += int(is_right)
        is_open = self.place == LENGTH
        return (
            self.place,
            float(is_open),
            is_open or not is_right,
            False,
            {"is_success": is_open, "level": self.level},
        )


def widen(run: greenroom.Run) -> None:
    """It reads the level from the environments, so it has no state of its own to lose at a resume."""
    info = run.metrics["episode_info"]
    if info and (info["level"] == 0 or info["is_success"] > 0.7):
        run.call_env("set_level", min(int(2 * info["level"]) or 3, LENGTH))


if __name__ == "__main__":
    for name, callbacks in (("Without a curriculum", []), ("With one", [widen])):
        # Each evaluation brings a line of metrics, and plays the whole lock: it gets no call.
        result = greenroom.train(Lock, callbacks=callbacks, steps=600_000, eval_steps=20_000, quiet=True)
        print(f"{name}, the lock opens in {result.history[-1]['eval_return']:.0%} of episodes.")
