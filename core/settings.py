"""How a setting is declared, and the groups of settings that the training loop serves for any algorithm."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    # An integer may be typed as 1e6.
    return float(value) if isinstance(value, str) and "e" in value.lower() else value


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple | np.ndarray) else [value]


Item = TypeVar("Item")
Several = Annotated[tuple[Item, ...], BeforeValidator(_several)]
Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Schedule = Literal["constant", "linear", "late", "cosine"]


class Needs(NamedTuple):
    """The feature without which a setting would do nothing."""

    feature: str
    is_on: Callable[[Any, Any], object]  # of the config and the spec


class Traits(NamedTuple):
    group: str = "algorithm"
    needs: Needs | None = None
    schedule: str | None = None  # The setting that says how this one falls over the run.
    per_head: bool = False  # One value for all value heads, or one for each.
    shapes_network: bool = False  # Weights mean something only under the value that they were trained with.


def setting(default: Any, description: str, *, alias: str | None = None, **traits: Any) -> Any:
    """Declares a setting. `traits` are the fields of `Traits`."""
    extra: dict[str, Any] = {"traits": Traits(**traits)}
    return Field(default, description=description, alias=alias, json_schema_extra=extra)


def traits_of(field: FieldInfo) -> Traits:
    return cast(dict[str, Any], field.json_schema_extra or {}).get("traits", Traits())


def default_text(field: FieldInfo) -> str:
    """The default as one would type it, or nothing if there is none."""
    if isinstance(field.default, tuple):
        return " ".join(map(str, field.default))
    return "" if field.is_required() or field.default in (None, {}) else str(field.default).lower()


class Group(BaseModel):
    """Settings that belong together. Each is a flag, a key of config.yaml and a keyword."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        validate_default=True,
        defer_build=True,
    )

    @classmethod
    def by_name(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def traits(cls) -> dict[str, Traits]:
        """A setting that a subclass declares again, only for another default, keeps its traits."""
        declarations = [kind.by_name() for kind in reversed(cls.__mro__) if issubclass(kind, Group)]
        marked = {
            name: field for one in declarations for name, field in one.items() if field.json_schema_extra
        }
        return {name: traits_of(marked.get(name, field)) for name, field in cls.by_name().items()}

    def to_dict(self) -> dict[str, Any]:
        """By their names in config.yaml."""
        return {name.removesuffix("_"): value for name, value in self}


MEMORY = Needs("memory", lambda config, spec: config.memory)
DATASET = Needs("dataset", lambda config, spec: config.dataset)
SELF_PLAY = Needs("self_play", lambda config, spec: config.self_play)
BOX_ACTION = Needs("a Box action", lambda config, spec: spec.continuous_size)
_CORRELATION = Needs("noise_correlation", lambda config, spec: config.noise_correlation)
_FRESH: dict[str, Any] = {
    "group": "epochs",
    "needs": Needs("replay_size 0", lambda config, spec: not config.replay_size),
}
_REPLAY: dict[str, Any] = {
    "group": "replay",
    "needs": Needs("replay_size", lambda config, spec: config.replay_size),
}
_GOALS = Needs(
    "replay, and an environment with achieved_goal, desired_goal and compute_reward",
    lambda config, spec: config.replay_size and spec.goals,
)
_PRIORITIES = Needs("prioritised replay", lambda config, spec: config.replay_size * config.priority_exponent)
_NO_PRIORITIES = Needs(
    "replay with priority_exponent 0",
    lambda config, spec: config.replay_size and not config.priority_exponent,
)


class Epochs(Group):
    epochs: Count = setting(1, "Passes over each batch.", **_FRESH)
    minibatches: Count = setting(1, "Gradient steps in each pass.", **_FRESH)


class Sampled(Group):
    batch_size: Count = setting(
        256,
        "Transitions in a gradient step, rounded to whole unrolls.",
        group="sampled batches",
        needs=Needs("replay_size", lambda config, spec: config.replay_size or config.dataset),
    )


class Offline(Sampled, Epochs):
    """An update has `minibatches` gradient steps."""


class WarmUp(Group):
    warm_up_steps: Whole = setting(
        0,
        "Transitions in which only the critics learn. The policy then moves slowly at first.",
        group="warm-up",
    )


class Replay(Sampled):
    replay_size: Whole = setting(0, "Transitions that replay holds.", group="replay")
    replay_start: Count = setting(2000, "Transitions in replay before learning starts.", **_REPLAY)
    replay_ratio: Positive = setting(8.0, "Transitions sampled for each one inserted.", **_REPLAY)
    batches_per_update: Count = setting(
        1, "Fresh batches that an update waits for; if not given, up to 4 where one is quick.", **_REPLAY
    )
    dataset_share: Annotated[Fraction, Field(gt=0, lt=1)] = setting(
        0.5, "The share of each batch that comes from the dataset.", group="replay", needs=DATASET
    )
    priority_exponent: Fraction = setting(0.6, "How far errors steer sampling; 0 is not at all.", **_REPLAY)
    importance_exponent: Fraction = setting(
        0.4, "How far importance weights make up for that.", group="replay", needs=_PRIORITIES
    )
    recency: NonNegative = setting(
        0.0,
        "How far draws favour new data; 0 is uniform, and at 1 half are from the newest quarter.",
        group="replay",
        needs=_NO_PRIORITIES,
    )
    save_replay: bool = setting(True, "Keep replay in the run folder, for a resume.", **_REPLAY)
    hindsight: bool = setting(
        False,
        "Also replay steps with goals that were reached later. On, if the environment has goals.",
        group="replay",
        needs=_GOALS,
    )
    burn_in: bool = setting(
        True, "Run stored memory through the unroll before.", group="replay", needs=MEMORY
    )


class NStep(Group):
    n_step: Count = setting(3, "Rewards before the bootstrap, within an unroll.", group="n-step targets")


class TargetNetwork(Group):
    target_period: Count = setting(1, "Gradient steps between its updates.", group="target network")
    target_rate: Annotated[Fraction, Field(gt=0)] = setting(
        0.01, "How far each moves it to the online network; 1 copies.", group="target network"
    )


class Exploration(Group):
    epsilon_start: Fraction = setting(1.0, "ε at first, or σ of ddpg's noise.", group="exploration")
    epsilon_end: Fraction = setting(0.1, "The same from --epsilon-steps on.", group="exploration")
    epsilon_steps: Count = setting(20_000, "Transitions over which it falls.", group="exploration")
    epsilon_spread: NonNegative = setting(
        0.0, "Environments explore from ε down to ε to the power of 1 plus this.", group="exploration"
    )


class CorrelatedNoise(Group):
    noise_correlation: Annotated[Fraction, Field(lt=1)] = setting(
        0.0,
        "Of an action's noise with that of the step before, at first, in the environment that has most.",
        group="correlated noise",
    )
    noise_correlation_steps: Count = setting(
        20_000, "Transitions over which it falls to 0.", group="correlated noise", needs=_CORRELATION
    )
    noise_correlation_if_stuck: bool = setting(
        False,
        "Use it only while the run's episodes show that exploration gets nowhere.",
        group="correlated noise",
        needs=_CORRELATION,
    )


class LoopSettings(WarmUp, CorrelatedNoise, Exploration, TargetNetwork, Replay, Epochs):
    """All of them. Where an algorithm does not declare one, its defaults leave the feature off."""
