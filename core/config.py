"""The one typed config behind flags, YAML and Python."""

import json
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, cast

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from greenroom.core import own_code, yaml_files
from greenroom.core.errors import UsageError, suggest


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    # An integer may be typed as 1e6.
    return float(value) if isinstance(value, str) and "e" in value.lower() else value


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple | np.ndarray) else [value]


def _path_text(value: Any) -> Any:
    return os.path.expanduser(str(value)) if isinstance(value, str | os.PathLike | int) else value  # noqa: PTH111


def _wrapper(value: Any) -> Any:
    is_mapping = isinstance(value, str) and value.startswith("{")
    return yaml_files.parse(value, "wrappers") if is_mapping else own_code.name_of(value)


def _storable(arguments: dict[str, Any]) -> dict[str, Any]:
    """What is used now must be what a resumed run reads back, so a tuple becomes a list at once."""
    try:
        return json.loads(json.dumps(arguments))
    except TypeError:
        raise ValueError("config.yaml cannot hold that. Pass a function that makes the environment") from None


Item = TypeVar("Item")
Several = Annotated[tuple[Item, ...], BeforeValidator(_several)]
Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Port = Annotated[Whole, Field(le=65535)]
PathText = Annotated[str, BeforeValidator(_path_text)]
AbsolutePath = Annotated[PathText, AfterValidator(os.path.abspath)]  # Workers have other working folders.
Code = Annotated[str, BeforeValidator(own_code.name_of)]
Wrapper = Annotated[str | dict[str, dict[str, Any]], BeforeValidator(_wrapper)]
Schedule = Literal["constant", "linear", "cosine"]


def _setting(group: str, default: Any, description: str, **options: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **options)


class Config(BaseModel):
    """Every setting of a run. `greenroom.core.settings.resolve` fills it from a preset and checks it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    env: Code | None = _setting(
        "run", None, "A Gymnasium id, module:Name-v0, envpool/Name-v5 or module:function."
    )
    algo: Code = _setting("run", "ppo", "One that `greenroom list` shows, or your own as module:Class.")
    preset: str | None = _setting("run", None, "For your own algorithm: the one whose presets it takes.")
    init_from: PathText | None = _setting("run", None, "A run whose latest weights this one starts from.")
    run_dir: PathText | None = _setting("run", None, "The run folder; a new one under runs/ if not given.")
    steps: Count = _setting("run", 1_000_000, "The run's total of real environment transitions.")
    stop_at_return: Real | None = _setting("run", None, "Stop when 100 episodes in a row average this.")
    seed: Whole = _setting("run", 0, "The root of every random stream.")
    checkpoint_seconds: Positive | None = _setting(
        "run", None, "Time between checkpoints; if not given 30, or more where saving would cost over 2%."
    )
    mirror: str | None = _setting(
        "run", None, "An s3:// or gs:// folder that gets a copy of each checkpoint."
    )
    auto_resume: bool = _setting("run", False, "If run_dir or mirror already holds a run, go on with it.")

    metrics_port: Port | None = _setting(
        "monitoring", None, "The Prometheus port; if not given 9464, or a free one where that is taken."
    )
    metrics_host: str = _setting("monitoring", "127.0.0.1", "The address on which metrics are served.")
    discovery_dir: PathText | None = _setting(
        "monitoring", None, "A folder that Prometheus's file_sd watches."
    )
    eval_seconds: NonNegative = _setting("monitoring", 60.0, "Time between greedy evaluations; 0 is never.")
    dashboard: bool = _setting("monitoring", True, "Start the dashboard of a private Ray.")

    env_kwargs: Annotated[dict[str, Any], AfterValidator(_storable)] = _setting(
        "environment", {}, "Keyword arguments for the environment."
    )
    wrappers: Several[Wrapper] = _setting(
        "environment",
        (),
        "Gymnasium wrappers, innermost first: module:Class or {module:Class: {keyword: value}}.",
    )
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
    actors: Whole = _setting(
        "placement", 1, "Actor processes; if not given, one a core, or more if steps wait."
    )
    actor_timeout: Positive | None = _setting(
        "placement", None, "Seconds of silence after which an actor is replaced; if not given, by its pace."
    )
    cluster_timeout: Positive = _setting("placement", 300.0, "Seconds to wait for room on a cluster.")

    grpc_port: Port | None = _setting(
        "gRPC", None, "Let outside simulators and actors in on this port; 0 picks one."
    )
    grpc_host: str = _setting(
        "gRPC", "127.0.0.1", "Where gRPC listens. Beyond loopback it needs GREENROOM_TOKEN."
    )
    tls_certificate: AbsolutePath | None = _setting(
        "gRPC", None, "A PEM certificate chain, to serve with TLS."
    )
    tls_key: AbsolutePath | None = _setting("gRPC", None, "Its PEM private key.")
    observation_space: dict[str, Any] = _setting(
        "gRPC", {}, "The simulators' observations, where there is no env."
    )
    action_space: dict[str, Any] = _setting("gRPC", {}, "The simulators' actions, where there is no env.")

    num_envs: Count = _setting("rollouts", 16, "Environments, over all actors.")
    unroll_length: Count = _setting("rollouts", 128, "Steps of each environment in one batch.")
    mode: Literal["lockstep", "async"] = _setting(
        "rollouts", "lockstep", "Whether a batch waits for every actor, or takes rollouts as they come."
    )
    lag: Whole = _setting(
        "rollouts", 1, "Updates between acting and learning: exact in lockstep, a bound in async."
    )

    encoder: Code | None = _setting(
        "network", None, "module:function that makes a Keras encoder of your own."
    )
    hidden: Several[Count] = _setting("network", (64, 64), "Widths of the dense layers.")
    activation: Literal["tanh", "relu", "elu", "silu"] = _setting("network", "tanh", "Their activation.")
    memory: Literal["lstm", "gru"] | None = _setting("network", None, "A recurrent layer after them.")
    memory_size: Count = _setting("network", 64, "The width of the recurrent layer.")
    normalize_observations: bool = _setting("network", True, "Standardise inputs by running moments.")
    pixel_control: NonNegative = _setting("network", 0.0, "The scale of the pixel-control loss; 0 is off.")

    discount: Several[Fraction] = _setting("returns", (0.99,), "γ: one for all value heads, or one each.")
    lambda_: Several[Fraction] = _setting("returns", (0.95,), "λ: one for all, or one each.", alias="lambda")
    reward_weights: Several[Real] = _setting("returns", (1.0,), "The trade-off between the components.")

    learning_rate: Positive = _setting("optimiser", 3e-4, "Adam's step size at the start.")
    learning_rate_schedule: Schedule = _setting("optimiser", "linear", "How it falls to 0 over --steps.")
    precision: Literal["float32", "bfloat16"] = _setting(
        "optimiser", "float32", "What the update's encoder and dense layers compute in."
    )
    max_gradient_norm: Positive = _setting("optimiser", 0.5, "Gradients are clipped to this norm.")

    epochs: Count = _setting("policy gradient", 1, "Passes over each batch.")
    minibatches: Count = _setting("policy gradient", 1, "Gradient steps in each pass.")
    value_scale: Several[NonNegative] = _setting(
        "policy gradient", (0.5,), "Value loss scale: one, or one each."
    )
    normalize_values: bool = _setting("policy gradient", True, "Standardise each head's returns (PopArt).")
    initial_log_std: Real = _setting("policy gradient", -0.5, "Log σ of Box actions, whose range is [-1, 1].")
    entropy_cost: NonNegative = _setting("policy gradient", 0.0, "The weight of the entropy bonus.")
    entropy_schedule: Schedule = _setting("policy gradient", "constant", "How it falls to 0 over --steps.")

    clip: Positive = _setting("clipping", 0.2, "PPO's bound on the change of a probability ratio.")
    clip_schedule: Schedule = _setting("clipping", "constant", "How it falls to 0 over --steps.")

    replay_size: Whole = _setting("replay", 0, "Transitions that replay holds.")
    replay_start: Count = _setting("replay", 2000, "Transitions in replay before learning starts.")
    replay_ratio: Positive = _setting("replay", 8.0, "Transitions sampled for each one inserted.")
    batch_size: Count = _setting("replay", 256, "Transitions in a gradient step, rounded to whole unrolls.")
    priority_exponent: Fraction = _setting("replay", 0.6, "How far errors steer sampling; 0 is uniform.")
    importance_exponent: Fraction = _setting("replay", 0.4, "How far importance weights make up for that.")
    target_period: Count = _setting("replay", 1, "Gradient steps between updates of the target network.")
    target_rate: Annotated[Fraction, Field(gt=0)] = _setting(
        "replay", 0.01, "How far each moves it to the online network; 1 copies."
    )
    epsilon_start: Fraction = _setting("replay", 1.0, "Exploration at first: ε, or σ of ddpg's noise.")
    epsilon_end: Fraction = _setting("replay", 0.1, "Exploration from --epsilon-steps on.")
    epsilon_steps: Count = _setting("replay", 20_000, "Transitions over which it falls.")
    epsilon_spread: NonNegative = _setting(
        "replay", 0.0, "Environments explore from ε down to ε to the power of 1 plus this."
    )

    double_q: bool = _setting("Q-learning", True, "The online network picks the target's action.")
    duelling: bool = _setting("Q-learning", True, "Learn a state value and advantages apart.")
    burn_in: bool = _setting("Q-learning", True, "Run stored memory through the unroll before.")

    q_target: Literal["n_step", "lambda"] = _setting("dqn", "n_step", "n-step returns, or Peng's Q(λ).")
    n_step: Count = _setting("dqn", 3, "Rewards before the bootstrap.")
    atoms: Count = _setting("dqn", 1, "More than 1 learns a categorical distribution of returns.")
    value_range: tuple[Real, Real] = _setting("dqn", (-10.0, 10.0), "The lowest and highest atom.")

    @property
    def memory_width(self) -> int:
        """The size of the recurrent state, of which an LSTM has two parts."""
        return {None: 0, "gru": 1, "lstm": 2}[self.memory] * self.memory_size


SETTINGS = {field.alias or name: field for name, field in Config.model_fields.items()}

# What other trainers call them, for the hint after an unknown name.
NAMES_ELSEWHERE = {
    "lr": "learning_rate",
    "gamma": "discount",
    "gae_lambda": "lambda",
    "ent_coef": "entropy_cost",
    "vf_coef": "value_scale",
    "n_steps": "unroll_length",
    "total_timesteps": "steps",
    "buffer_size": "replay_size",
}


def group_of(setting: str) -> str:
    return cast(dict[str, str], SETTINGS[setting].json_schema_extra)["group"]


def default_text(setting: str) -> str:
    """The default as one would type it, or nothing if there is none."""
    default = SETTINGS[setting].default
    if isinstance(default, tuple):
        return " ".join(map(str, default))
    return "" if default in (None, {}) else str(default).lower()


def canonical(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Spells the keys as config.yaml does: num-envs as num_envs, and Python's lambda_ as lambda."""
    spelled: dict[str, Any] = {}
    for key, value in settings.items():
        name = str(key).replace("-", "_").removesuffix("_")
        if name not in SETTINGS:
            raise UsageError(f"Unknown setting {key!r}.{suggest(NAMES_ELSEWHERE.get(name, name), SETTINGS)}")
        if name in spelled:
            raise UsageError(f"The setting {name!r} is given twice.")
        # A heading whose entries are all commented out reads as null.
        is_emptied = value is None and SETTINGS[name].default in ({}, ())
        spelled[name] = SETTINGS[name].default if is_emptied else value
    return spelled


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks each value's type and range."""
    if not settings.get("env") and settings.get("grpc_port") is None:
        raise UsageError("No environment is named. Give --env, as in --env CartPole-v1.")
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        raise UsageError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {reason}.") from None
