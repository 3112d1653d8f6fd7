"""What a search may vary: the ranges of a file, or else what matters most for the algorithm."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from greenroom.core.config import Common, Config, canonical
from greenroom.core.errors import UsageError
from greenroom.learner.algorithms import registry
from greenroom.run import resolving

SEARCHABLE_GROUPS = ("rollouts", "network", "returns", "curiosity", "optimiser")
FORMS = "a list of choices, or a range such as {low: 1e-4, high: 1e-2, log: true}"
# In steps: γ and λ are searched by their horizon, 1 / (1 - γ).
HORIZONS = {"discount": (2, 10_000), "lambda": (2, 100)}
# Tried straight after the defaults, since a misjudged horizon hides what every other setting does.
FIRST_HORIZONS = ({"discount": 3000, "lambda": 50}, {"discount": 4})

Point = dict[str, Any]  # As the sampler sees it.


class Dimension(NamedTuple):
    distribution: BaseDistribution
    choices: tuple[Any, ...] = ()  # The sampler sees their indices, since they may be lists.
    is_horizon: bool = False

    @classmethod
    def among(cls, *choices: Any) -> Dimension:
        return cls(CategoricalDistribution(range(len(choices))), choices)

    def value(self, coordinate: Any) -> Any:
        if self.choices:
            return self.choices[coordinate]
        if self.is_horizon:
            return round(1 - float(f"{1 / coordinate:.2g}"), 8)
        return coordinate if isinstance(coordinate, int) else self.clipped(float(f"{coordinate:.3g}"))

    def coordinate(self, value: Any) -> Any:
        """The nearest to a setting's value, or None if there is none."""
        if self.choices:
            return next((i for i, choice in enumerate(self.choices) if value in (choice, [choice])), None)
        number = value[0] if isinstance(value, list) and value else value
        if not isinstance(number, int | float):
            return None
        return self.clipped(1 / max(1 - number, 1e-9) if self.is_horizon else number)

    def clipped(self, coordinate: float) -> float:
        assert isinstance(self.distribution, FloatDistribution | IntDistribution)
        return min(max(coordinate, self.distribution.low), self.distribution.high)

    def extremes(self) -> tuple[Any, ...]:
        return self.choices or tuple(self.value(self.clipped(end)) for end in (-math.inf, math.inf))


class Space(dict[str, Dimension]):
    def settings(self, point: Point) -> dict[str, Any]:
        return {name: self[name].value(coordinate) for name, coordinate in point.items()}

    def nearest(self, config: Config) -> Point:
        values = config.to_dict("json")
        point = {name: dimension.coordinate(values[name]) for name, dimension in self.items()}
        return {name: coordinate for name, coordinate in point.items() if coordinate is not None}

    def first_points(self) -> list[Point]:
        if "discount" not in self or not self["discount"].is_horizon:
            return []
        return [
            {name: float(steps) for name, steps in point.items() if name in self} for point in FIRST_HORIZONS
        ]


def default(config: Config, given: Mapping[str, Any]) -> Space:
    """The horizon, the learning rate, exploration, the batch and its reuse, but for those that are given."""
    values, rate = config.to_dict(), config.learning_rate
    space = {
        name: Dimension(FloatDistribution(*ends, log=True), is_horizon=True)
        for name, ends in HORIZONS.items()
    }
    space["learning_rate"] = Dimension(FloatDistribution(rate / 10, rate * 8, log=True))
    entropy_costs = (0.02, 0.5) if config.self_play else (1e-4, 0.05)
    space["entropy_cost"] = Dimension(FloatDistribution(*entropy_costs, log=True))
    space["epsilon_end"] = Dimension(FloatDistribution(0.01, 0.4, log=True))
    space["expectile"] = Dimension(FloatDistribution(0.5, 0.95))
    space["advantage_scale"] = Dimension(FloatDistribution(0.5, 5, log=True))
    is_sampled = config.replay_size or config.is_offline
    for name in ("batch_size", "replay_ratio") if is_sampled else ("unroll_length", "epochs"):
        if name in values:
            half = values[name] / 2 if name == "replay_ratio" else -(-values[name] // 2)
            space[name] = Dimension.among(*sorted({half, values[name], 2 * values[name]}))
    fixed = {*given, *registry.find(config.algo).unused(config)}
    if len({*config.discount}) > 1:  # Those of an earlier run, one for each head.
        fixed.add("discount")
    return Space(
        {name: dimension for name, dimension in space.items() if name in values and name not in fixed}
    )


def parse(document: Mapping[Any, Any], config: Config, given: Mapping[str, Any]) -> Space:
    fields, values = resolving.fields_of(registry.find(config.algo)), config.to_dict()
    space = Space()
    for name, entry in canonical(document).items():
        if name not in fields:
            resolving.validate(
                {
                    "env": config.env,
                    "algo": config.algo,
                    name: entry[0] if isinstance(entry, list) and entry else 1,
                }
            )
            raise UsageError(f"{name} does not apply to {config.algo}.")
        if name == "reward_weights" or (
            name in Common.traits() and Common.traits()[name].group not in SEARCHABLE_GROUPS
        ):
            raise UsageError(
                f"{name} cannot be searched: it is part of the task or the run, not of how it is learned."
            )
        if name in given:
            raise UsageError(f"{name} is both given and in the space. Leave it out of one.")
        example = values[name][0] if isinstance(values[name], tuple) and values[name] else values[name]
        space[name] = _dimension(name, entry, is_whole=type(example) is int)
    return space


def _dimension(name: str, entry: Any, is_whole: bool) -> Dimension:
    if isinstance(entry, list) and entry:
        return Dimension.among(*entry)
    if not (isinstance(entry, Mapping) and {"low", "high"} <= entry.keys() <= {"low", "high", "log"}):
        raise UsageError(f"{name} must be {FORMS}, not {entry!r}.")
    try:
        low, high = float(entry["low"]), float(entry["high"])
        is_log = {"true": True, "yes": True, "false": False, "no": False}[
            str(entry.get("log", False)).lower()
        ]
        if not -math.inf < low < high < math.inf:
            raise ValueError("low must be under high")
        if is_whole and not (low.is_integer() and high.is_integer()):
            raise ValueError("it takes whole numbers")
        return Dimension(
            IntDistribution(int(low), int(high), is_log) if is_whole else FloatDistribution(low, high, is_log)
        )
    except (TypeError, ValueError, KeyError) as error:
        raise UsageError(f"{name} cannot have the range {dict(entry)}: {error}.") from None
