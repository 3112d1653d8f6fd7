"""A learner for each policy of a run. Their weights travel as one vector, end to end."""

from collections.abc import Mapping

import numpy as np

from greenroom.core.config import Config
from greenroom.core.games import by_policy
from greenroom.core.spec import Spec
from greenroom.learner.checkpoints import prefixes
from greenroom.learner.learner import Learner
from greenroom.learner.update.programs import Program


class Learners(list[Learner]):
    def __init__(self, spec: Spec, config: Config, code_is_fixed: bool = False) -> None:
        super().__init__(Learner(*part, code_is_fixed) for part in by_policy(spec, config.for_learner()))
        self.spec, self.config, self._prefixes = spec, config, prefixes(spec)
        self.starts = np.cumsum([0, *(len(learner.vector) for learner in self[:-1])]).tolist()
        programs: dict[object, Program] = {}
        for learner in self:  # Policies of equal shapes are compiled once.
            learner.program = programs.setdefault(learner.shapes or learner, learner.program)

    @property
    def vector(self) -> np.ndarray:
        return np.concatenate([learner.vector for learner in self]) if self[1:] else self[0].vector

    @property
    def compile_seconds(self) -> float:
        return sum(learner.compile_seconds for learner in self)

    def configure(self, config: Config) -> None:
        for learner, (_, own) in zip(self, by_policy(self.spec, config.for_learner()), strict=True):
            learner.configure(own)
        self.config = config

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Each one's weights, with any state that format 1 lacks."""
        parts = zip(self, np.split(vector, self.starts[1:]), strict=True)
        return [np.concatenate([*learner.layout.split(part).values()]) for learner, part in parts]

    def save(self) -> dict[str, np.ndarray]:
        pairs = zip(self._prefixes, self, strict=True)
        return {prefix + name: array for prefix, learner in pairs for name, array in learner.save().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for prefix, learner in zip(self._prefixes, self, strict=True):
            learner.restore(
                {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            )

    def start_from(self, vector: np.ndarray) -> None:
        for learner, own in zip(self, self.split(vector), strict=True):
            learner.start_from(own)
