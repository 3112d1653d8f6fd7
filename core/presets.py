"""Defaults that depend on the task. An algorithm lists its own, and the later win over the earlier."""

import abc
import fnmatch
from typing import Any, NamedTuple

from greenroom.core.config import Config, canonical
from greenroom.core.spec import Spec

# Of a Box action. With so many, lasting noise has shown no gain, and old actions are far from the policy.
MANY_DIMENSIONS = 4
LONG_RUN, LONGEST_RECALL = 6e5, 256  # steps


class Task(NamedTuple):
    steps: int
    spec: Spec


class Default(abc.ABC):
    """A value that a preset works out from the task. `greenroom list` shows it as text."""

    @abc.abstractmethod
    def __call__(self, task: Task) -> Any: ...


class Preset(NamedTuple):
    conditions: dict[str, tuple[str, ...]]
    settings: dict[str, Any]

    def use(self, **settings: Any) -> Preset:
        """Each is a value, or a `Default`."""
        return self._replace(settings=canonical(settings))

    def applies(self, config: Config, spec: Spec) -> bool:
        kind = "atari" if spec.stack_padding else "images" if spec.has_images else "vectors"
        facts: dict[str, list[str]] = {
            "env": [(config.env or "").removeprefix("envpool/")],
            "observations": [kind]
            + ["grids"] * (spec.has_images and not spec.has_pictures)
            + ["goals"] * (spec.goals == "consistent"),
            "actions": ["continuous" if spec.continuous_size else "discrete"],
            "memory": [config.memory or "none"],
            "start": ["dataset"] * bool(config.dataset) + ["clone"] * spec.follows_a_clone,
            "agents": ["several"] + ["self-play"] * config.self_play if spec.agents else ["one"],
        }
        return all(
            any(fnmatch.fnmatchcase(value, pattern) for value in facts[fact] for pattern in patterns)
            for fact, patterns in self.conditions.items()
        )


def when(
    *,
    env: str = "",
    observations: str = "",
    actions: str = "",
    memory: str = "",
    agents: str = "",
    start: str = "",
) -> Preset:
    """Each condition lists patterns, apart by spaces, of which one must match.

    `env` is without envpool/. `observations` are vectors, images or atari, and small images are grids too.
    They are goals too where hindsight can relabel them.
    `actions` are discrete or continuous, and `memory` is none, lstm or gru.
    `agents` are one or several, and may be in self-play too.
    `start` is dataset where the run has one, and clone where it starts from a policy learned offline.
    """
    conditions = {
        "env": env,
        "observations": observations,
        "actions": actions,
        "memory": memory,
        "agents": agents,
        "start": start,
    }
    return Preset({fact: tuple(text.split()) for fact, text in conditions.items() if text}, {})


class ByTimeLimit(Default):
    """A discount that looks a third of the time limit ahead, within 50 to 333 steps, and else 100.

    A long horizon makes returns noisy, which costs more the more dimensions of an action share the credit.
    A long run, or one from a good start, can afford more of that, and needs it to see a fall coming.
    """

    def __call__(self, task: Task) -> float:
        if task.spec.agents and task.spec.time_limit:  # The other agents make returns noisier still.
            return round(1 - 1 / min(max(task.spec.time_limit / 2.5, 10), 100), 3)
        dimensions = max(task.spec.continuous_size, 1)
        is_patient = task.steps >= LONG_RUN or task.spec.follows_a_clone
        affordable = 200 if is_patient and dimensions < 2 * MANY_DIMENSIONS else 100
        longest = min(max(500 / dimensions, affordable), 333)
        return round(1 - 1 / min(max((task.spec.time_limit or 300) / 3, 50), longest), 3)

    def __str__(self) -> str:
        return "0.98..0.997"


class WholeEpisodes(Default):
    """An unroll that holds the longest episode, up to a bound."""

    def __call__(self, task: Task) -> int:
        return min((task.spec.time_limit or LONGEST_RECALL) + 1, LONGEST_RECALL)

    def __str__(self) -> str:
        return f"2..{LONGEST_RECALL}"


class ToAGoal(Default):
    """A discount that looks half of the time limit ahead, within 20 to 100 steps."""

    def __call__(self, task: Task) -> float:
        return round(1 - 1 / min(max((task.spec.time_limit or 200) / 2, 20), 100), 3)

    def __str__(self) -> str:
        return "0.95..0.99"


class BySteps(Default):
    """The first value, and others for a budget of at least so many steps. Each may be a `Default`."""

    unit = "steps"

    def __init__(self, first: Any, later: dict[float, Any]) -> None:
        self._first, self._later = first, later

    def measure(self, task: Task) -> int:
        return task.steps

    def __call__(self, task: Task) -> Any:
        reached = [value for least, value in self._later.items() if least <= self.measure(task)]
        value = [self._first, *reached][-1]
        return value(task) if isinstance(value, Default) else value

    def __str__(self) -> str:
        def shown(value: Any) -> str:
            return f"({value})" if isinstance(value, Default) else str(value)

        later = (f"{shown(value)}@{least:,.0f}{self.unit}" for least, value in self._later.items())
        return "|".join([shown(self._first), *later])


class ByDimensions(BySteps):
    """The same for the number of a Box action's dimensions."""

    unit = "dimensions"

    def measure(self, task: Task) -> int:
        return task.spec.continuous_size


class ShareOfSteps(Default):
    def __init__(self, parts: int) -> None:
        self._parts = parts

    def __call__(self, task: Task) -> int:
        return max(int(task.steps) // self._parts, 1)

    def __str__(self) -> str:
        return f"steps/{self._parts}"


always = when()

ASYNCHRONOUS = always.use(mode="async", lag=4)
# For a policy gradient. Best responses cycle slowly, so only a magnet that is slower still can damp them.
TO_EQUILIBRIUM = (
    when(agents="self-play").use(magnet_rate=BySteps(0.01, {5e5: 0.004, 1.5e6: 0.002, 2.5e6: 0.001})),
    when(agents="self-play").use(learning_rate_schedule="linear", entropy_schedule="linear"),
    when(agents="self-play", actions="discrete").use(entropy_cost=0.2),
)
AFTER_A_CLONE = when(start="clone").use(
    squash_mean=True,
    warm_up_steps=BySteps(1e4, {1.5e5: 3e4}),
    learning_rate=2e-4,
    lambda_=0.98,  # A new critic has seen too few failures to foretell them.
    magnet_rate=0.04,
    noise_correlation=0,
    entropy_cost=0,
)
FOR_ANY_ALGORITHM = (
    when(observations="images atari").use(
        hidden=[512], activation="relu", memory_size=256, learning_rate=2.5e-4
    ),
    when(observations="grids").use(hidden=[128], memory_size=128, learning_rate=1e-3),
    when(observations="atari").use(clip_rewards=True, steps=1e7, discount=0.99),
    when(agents="self-play").use(steps=3e6, pool_steps=ShareOfSteps(50), eval_episodes=100),
    when(env="CartPole-v*").use(actors=1),  # Its whole batch steps in less time than a call on Ray takes.
)
