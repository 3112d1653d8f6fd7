"""Defaults that depend on the task. An algorithm lists its own, and the later win over the earlier."""

import fnmatch
from typing import Any, NamedTuple

from greenroom.core.config import Config, canonical
from greenroom.core.spec import Spec


class Preset(NamedTuple):
    conditions: dict[str, tuple[str, ...]]
    settings: dict[str, Any]

    def use(self, **settings: Any) -> "Preset":
        return self._replace(settings=canonical(settings))

    def applies(self, config: Config, spec: Spec) -> bool:
        facts = {
            "env": (config.env or "").removeprefix("envpool/"),
            "observations": "atari" if spec.stack_padding else "images" if spec.has_images else "vectors",
            "actions": "continuous" if spec.continuous_size else "discrete",
            "memory": config.memory or "none",
        }
        return all(
            any(fnmatch.fnmatchcase(facts[fact], pattern) for pattern in patterns)
            for fact, patterns in self.conditions.items()
        )


def when(*, env: str = "", observations: str = "", actions: str = "", memory: str = "") -> Preset:
    """Each condition lists patterns, apart by spaces, of which one must match.

    `env` is without envpool/. `observations` are vectors, images or atari; `actions` discrete or continuous;
    and `memory` is none, lstm or gru.
    """
    conditions = {"env": env, "observations": observations, "actions": actions, "memory": memory}
    return Preset({fact: tuple(text.split()) for fact, text in conditions.items() if text}, {})


always = when()

ASYNCHRONOUS = always.use(mode="async", lag=4)
FOR_ANY_ALGORITHM = (
    when(observations="images atari").use(
        hidden=[512], activation="relu", memory_size=256, learning_rate=2.5e-4
    ),
    when(observations="atari").use(clip_rewards=True, steps=1e7),
    when(env="CartPole-v*").use(actors=1, steps=3e5),
    when(env="Acrobot-v*").use(steps=4e5),
)
