"""The one typed config behind flags, YAML and Python."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from greenroom.core.errors import UsageError, suggest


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
Schedule = Literal["constant", "linear", "cosine"]


def _setting(group: str, default: Any, description: str, **options: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **options)


class Config(BaseModel):
    """Every setting of a run. `greenroom.core.settings.resolve` fills it from a preset and checks it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    env: str = _setting("run", ..., "A Gymnasium id, module:Name-v0 or envpool/Name-v5.")
    algo: str = _setting("run", "ppo", "The algorithm.")
    run_dir: str | None = _setting("run", None, "The run folder; a new one under runs/ if not given.")
    steps: Count = _setting("run", 1_000_000, "The run's total of real environment transitions.")
    stop_at_return: Real | None = _setting("run", None, "Stop when 100 episodes in a row average this.")
    seed: Whole = _setting("run", 0, "The root of every random stream.")
    checkpoint_seconds: Positive | None = _setting(
        "run", None, "Time between checkpoints; if not given 30, or more where saving would cost over 2%."
    )
    metrics_port: Annotated[Whole, Field(le=65535)] | None = _setting(
        "run", None, "The Prometheus port; if not given 9464, or a free one where that is taken."
    )
    metrics_host: str = _setting("run", "127.0.0.1", "The address on which metrics are served.")

    env_kwargs: dict[str, Any] = _setting("environment", {}, "Keyword arguments for the environment.")
    ignore_keys: Several[str] = _setting(
        "environment", (), "Parts of the observation to leave out, as in mission or sensors/label."
    )
    reward_keys: Several[str] = _setting(
        "environment", (), "Keys of info that hold the reward components; 'reward' is the step's own."
    )
    clip_rewards: bool = _setting("environment", False, "Train on rewards clipped to [-1, 1].")

    serial: bool = _setting("placement", False, "Run every part in this process, without Ray.")
    address: str | None = _setting("placement", None, "The Ray cluster to join; else a private one starts.")
    device: Literal["auto", "cpu", "gpu"] = _setting(
        "placement", "auto", "Where the learner runs; auto takes a GPU if there is one."
    )
    actors: Count = _setting("placement", 1, "Actor processes; if not given, up to one for each core.")

    num_envs: Count = _setting("rollouts", 16, "Environments, over all actors.")
    unroll_length: Count = _setting("rollouts", 128, "Steps of each environment in one batch.")
    mode: Literal["lockstep", "async"] = _setting(
        "rollouts", "lockstep", "Whether a batch waits for every actor, or takes rollouts as they come."
    )
    lag: Whole = _setting(
        "rollouts", 1, "Updates between acting and learning: exact in lockstep, a bound in async."
    )

    hidden: Several[Count] = _setting("network", (64, 64), "Widths of the dense layers.")
    activation: Literal["tanh", "relu", "elu", "silu"] = _setting("network", "tanh", "Their activation.")
    memory: Literal["lstm", "gru"] | None = _setting("network", None, "A recurrent layer after them.")
    memory_size: Count = _setting("network", 64, "The width of the recurrent layer.")
    normalize_observations: bool = _setting("network", True, "Standardise inputs by running moments.")
    normalize_values: bool = _setting("network", True, "Standardise each value head's targets (PopArt).")
    initial_log_std: Real = _setting("network", -0.5, "Log σ of continuous actions, whose range is [-1, 1].")

    discount: Several[Fraction] = _setting("returns", (0.99,), "γ: one for all value heads, or one each.")
    lambda_: Several[Fraction] = _setting("returns", (0.95,), "λ: one for all, or one each.", alias="lambda")
    value_scale: Several[NonNegative] = _setting("returns", (0.5,), "Value loss scale: one, or one each.")
    reward_weights: Several[Real] = _setting("returns", (1.0,), "The trade-off between the heads.")

    epochs: Count = _setting("optimisation", 4, "Passes over each batch.")
    minibatches: Count = _setting("optimisation", 4, "Gradient steps in each pass.")
    learning_rate: Positive = _setting("optimisation", 3e-4, "Adam's step size at the start.")
    learning_rate_schedule: Schedule = _setting("optimisation", "linear", "How it falls to 0 over --steps.")
    max_gradient_norm: Positive = _setting("optimisation", 0.5, "Gradients are clipped to this norm.")
    clip: Positive = _setting("optimisation", 0.2, "PPO's bound on the change of probability ratio.")
    clip_schedule: Schedule = _setting("optimisation", "constant", "How it falls to 0 over --steps.")
    entropy_cost: NonNegative = _setting("optimisation", 0.0, "The weight of the entropy bonus.")
    entropy_schedule: Schedule = _setting("optimisation", "constant", "How it falls to 0 over --steps.")


SETTINGS = {field.alias or name: field for name, field in Config.model_fields.items()}


def canonical(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Spells the keys as config.yaml does: num-envs as num_envs, and Python's lambda_ as lambda."""
    spelled: dict[str, Any] = {}
    for key, value in settings.items():
        name = str(key).replace("-", "_").removesuffix("_")
        if name not in SETTINGS:
            raise UsageError(f"Unknown setting {key!r}.{suggest(name, SETTINGS)}")
        if name in spelled:
            raise UsageError(f"The setting {name!r} is given twice.")
        spelled[name] = value
    return spelled


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks each value's type and range."""
    if "env" not in settings:
        raise UsageError("No environment is named. Give --env, as in --env CartPole-v1.")
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        raise UsageError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {reason}.") from None
