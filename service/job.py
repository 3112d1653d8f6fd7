"""All that a worker needs to know of its run."""

from typing import NamedTuple

import numpy as np

from greenroom.actors.envs.registry import Recipe
from greenroom.actors.play.seating import Opponent
from greenroom.core.config import Config
from greenroom.core.messages import EnvCall
from greenroom.core.spec import Spec


class Job(NamedTuple):
    config: Config
    spec: Spec
    recipe: Recipe | None  # None where all experience comes from outside, over gRPC
    env_calls: tuple[EnvCall, ...] = ()
    opponents: tuple[Opponent, ...] = ()
    # Only for the learner: its threads, the user's algorithm and encoder pickled, and init_from's weights.
    learner_threads: int = 0
    learner_code: bytes | None = None
    initial_weights: np.ndarray | None = None
    clone: tuple[Spec, Config] | None = None  # Those of init_from, if only its policy is taken.
    dataset: str | None = None  # Its folder.
    code_is_fixed: bool = False  # Within a search, so that the user's own code need not be compiled again.

    def for_actors(self) -> Job:
        return Job(self.config, self.spec, self.recipe, self.env_calls, self.opponents)
