"""The one typed config behind flags, YAML and Python."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, cast

from pydantic import ConfigDict, Field, ValidationError

from greenroom.core import yaml_files
from greenroom.core.errors import UsageError
from greenroom.core.setting_types import (
    AbsolutePath,
    Code,
    Dataset,
    Environment,
    Keywords,
    Limits,
    Opponents,
    PathText,
    Policies,
    Port,
    Wrapper,
)
from greenroom.core.settings import (
    DATASET,
    MEMORY,
    SELF_PLAY,
    Count,
    Fraction,
    Group,
    LoopSettings,
    Needs,
    NonNegative,
    Positive,
    Real,
    Schedule,
    Several,
    Whole,
    setting,
)

MOST_ENVS = 2**18
MANY_ACTORS, MOST_ACTORS, MOST_LEARNERS = 32, 10_000, 64
MOST_EVAL_EPISODES = 10_000
# Against itself a policy would always score the same, so under self-play an evaluation meets a random player.
AGAINST_RANDOM = {"pool_share": 0, "random_share": 1}
_COMPONENT = re.compile(r"reward(_\d+)?")

_COSTS = Needs("cost_limits", lambda config, spec: config.cost_limits)
_CURIOSITY = Needs("curiosity", lambda config, spec: config.curiosity)
_GAME = Needs("an environment with several agents", lambda config, spec: spec.agents)
_ENV = Needs("env", lambda config, spec: config.env)
_NO_ENV = Needs("a run without env", lambda config, spec: not config.env)
_INIT_FROM = Needs("init_from", lambda config, spec: config.init_from)
_SEQUENCE = Needs("a Sequence in the observation", lambda config, spec: spec.has_sequences)
_DENSE = Needs("a width in hidden", lambda config, spec: config.hidden)


def _setting(group: str, default: Any, description: str, **options: Any) -> Any:
    options.setdefault("shapes_network", group == "network")
    return setting(default, description, group=group, **options)


class Common(Group):
    """The settings that every run has, whatever its algorithm."""

    env: Environment | None = _setting(
        "run", None, "A Gymnasium id, module:Name-v0, envpool/Name-v5 or module:function."
    )
    algo: Code = _setting("run", "ppo", "One that `greenroom list` shows, or your own as module:Class.")
    preset: str | None = _setting("run", None, "For your own algorithm: the one whose presets it takes.")
    dataset: Dataset | None = _setting("run", None, "Logged episodes to learn from: a Minari id or folder.")
    dataset_megabytes: Positive = _setting(
        "run", 256.0, "How much of it is in memory at a time.", needs=DATASET
    )
    init_from: PathText | None = _setting("run", None, "A run whose weights and task this one starts from.")
    best: bool = _setting("run", False, "Take that run's best policy, not its latest.", needs=_INIT_FROM)
    run_dir: PathText | None = _setting("run", None, "The run folder; a new one under runs/ if not given.")
    steps: Count = _setting(
        "run", 1_000_000, "The run's total of real transitions, or offline of those trained on."
    )
    stop_at_return: Real | None = _setting("run", None, "Stop when 100 episodes in a row average this.")
    stop_at_steps: Count | None = _setting(
        "run", None, "Stop here, with the schedules still set for --steps."
    )
    time_limit: Positive | None = _setting("run", None, "Stop after this many seconds, start-up included.")
    callbacks: Several[Code] = _setting(
        "run", (), "module:function, each called as f(run) for each line of metrics."
    )
    seed: Whole = _setting("run", 0, "The root of every random stream.")
    checkpoint_seconds: Positive | None = _setting(
        "run", None, "Time between checkpoints; if not given 30, or more where saving would cost over 2%."
    )
    keep_checkpoints: Count = _setting("run", 2, "How many of the newest checkpoints are kept.")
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
    quiet: bool = _setting("monitoring", False, "Print only faults.")
    dashboard: bool = _setting(
        "monitoring", True, "Serve the dashboard of a private Ray, from its first visit on."
    )

    eval_seconds: NonNegative = _setting("evaluation", 60.0, "Time between greedy evaluations; 0 is never.")
    eval_steps: Whole = _setting("evaluation", 0, "Steps between them; 0 is never.", needs=_ENV)
    eval_episodes: Annotated[Count, Field(le=MOST_EVAL_EPISODES)] = _setting(
        "evaluation", 10, "Episodes in each.", needs=_ENV
    )
    eval_env_kwargs: Keywords = _setting("evaluation", {}, "Keywords for them, over env_kwargs.", needs=_ENV)
    eval_seed: Whole | None = _setting(
        "evaluation", None, "The seed of every one; if not given, the run's.", needs=_ENV
    )
    best_by: Literal["training", "evaluation"] = _setting(
        "evaluation",
        "training",
        "Which return picks the best policy; evaluation, if any of these is given.",
        needs=_ENV,
    )

    env_kwargs: Keywords = _setting("environment", {}, "Keyword arguments for the environment.", needs=_ENV)
    wrappers: Several[Wrapper] = _setting(
        "environment",
        (),
        "Gymnasium wrappers, innermost first: module:Class or {module:Class: {keyword: value}}.",
        needs=_ENV,
    )
    ignore_keys: Several[str] = _setting(
        "environment",
        (),
        "Parts of the observation to leave out, as in mission or sensors/label.",
        shapes_network=True,
    )
    critic_keys: Several[str] = _setting(
        "environment",
        (),
        "Parts of the observation that the values see, and the policy does not.",
        shapes_network=True,
    )
    reward_keys: Several[str] = _setting(
        "environment",
        (),
        "Keys of info that hold the reward components; 'reward' is the step's own.",
        shapes_network=True,
    )
    max_sequence_length: Annotated[Count, Field(le=4096)] = _setting(
        "environment",
        32,
        "The most elements of a Sequence in the observation.",
        needs=_SEQUENCE,
        shapes_network=True,
    )
    clip_rewards: bool = _setting("environment", False, "Train on rewards clipped to [-1, 1].")

    policies: Policies = _setting(
        "several agents",
        {},
        "{PATTERN: NAME}: each agent's policy; if not given, agents with equal spaces share one.",
        needs=_GAME,
        shapes_network=True,
    )
    central_critic: bool = _setting(
        "several agents",
        False,
        "The values see state(), or else every agent's observation.",
        needs=_GAME,
        shapes_network=True,
    )
    opponents: Opponents = _setting(
        "several agents",
        {},
        "{PATTERN: random, a run folder or module:function}: agents that do not learn.",
        needs=_GAME,
    )
    self_play: bool = _setting(
        "several agents",
        False,
        "Also play past policies and a random player, and keep a rating.",
        needs=_GAME,
    )
    pool_size: Annotated[Count, Field(le=256)] = _setting(
        "several agents", 8, "Past policies that are kept.", needs=SELF_PLAY
    )
    pool_steps: Count = _setting(
        "several agents", 50_000, "Steps between additions to the pool.", needs=SELF_PLAY
    )
    pool_share: Fraction = _setting(
        "several agents", 0.2, "The share of games against the pool.", needs=SELF_PLAY
    )
    random_share: Fraction = _setting(
        "several agents", 0.03, "The share of games against a random player.", needs=SELF_PLAY
    )

    serial: bool = _setting("placement", False, "Run every worker in this process, without Ray.")
    address: str | None = _setting("placement", None, "The Ray cluster to join; else a private one starts.")
    device: Literal["auto", "cpu", "gpu"] = _setting(
        "placement", "auto", "Where the learner runs; auto takes a GPU if there is one."
    )
    deterministic: bool = _setting("placement", False, "On a GPU, use only operations that repeat exactly.")
    actors: Annotated[Whole, Field(le=MOST_ACTORS)] = _setting(
        "placement", 1, "Actor processes; if not given, one a core, or more if steps wait."
    )
    learners: Annotated[Count, Field(le=MOST_LEARNERS)] = _setting(
        "placement", 1, "Each trains on its share of the actors, and all keep one set of weights."
    )
    aggregate: bool | None = _setting(
        "placement", None, f"Join rollouts on each node; if not given, from {MANY_ACTORS} actors."
    )
    actor_timeout: Positive | None = _setting(
        "placement", None, "Seconds of silence after which an actor is replaced; if not given, by its pace."
    )
    learner_timeout: Positive | None = _setting("placement", None, "The same for the learner.")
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
    observation_space: Keywords = _setting(
        "gRPC", {}, "The simulators' observations, where there is no env.", needs=_NO_ENV
    )
    action_space: Keywords = _setting(
        "gRPC", {}, "The simulators' actions, where there is no env.", needs=_NO_ENV
    )
    agents: Keywords = _setting(
        "gRPC", {}, "Their agents, if several: {NAME: {any spaces of its own}}.", needs=_NO_ENV
    )

    num_envs: Annotated[Count, Field(le=MOST_ENVS)] = _setting(
        "rollouts", 16, "Environments, over all actors."
    )
    batch_envs: Count | None = _setting(
        "rollouts", None, "How many of them fill one batch, taking turns; if not given, all."
    )
    unroll_length: Count = _setting("rollouts", 128, "Steps of each environment in one batch.")
    mode: Literal["lockstep", "async"] = _setting(
        "rollouts", "lockstep", "Whether a batch waits for every actor, or takes rollouts as they come."
    )
    lag: Annotated[Whole, Field(le=100_000)] = _setting(
        "rollouts", 1, "Turns between acting and learning: exact in lockstep, a bound in async."
    )

    encoder: Code | None = _setting(
        "network", None, "module:function that makes a Keras encoder of your own."
    )
    hidden: Several[Count] = _setting("network", (64, 64), "Widths of the dense layers.")
    activation: Literal["tanh", "relu", "elu", "silu"] = _setting(
        "network", "tanh", "Their activation.", needs=_DENSE
    )
    memory: Literal["lstm", "gru"] | None = _setting("network", None, "A recurrent layer after them.")
    memory_size: Count = _setting("network", 64, "The width of the recurrent layer.", needs=MEMORY)
    normalize_observations: bool = _setting("network", True, "Standardise inputs by running moments.")

    discount: Several[Fraction] = _setting(
        "returns", (0.99,), "γ: one for all value heads, or one each.", per_head=True
    )
    lambda_: Several[Fraction] = _setting(
        "returns", (0.95,), "GAE's λ: one for all, or one each.", alias="lambda", per_head=True
    )
    reward_weights: Several[Real] = _setting(
        "returns", (1.0,), "The trade-off between the components.", per_head=True
    )

    cost_limits: Limits = _setting(
        "cost limits", {}, "{KEY: LIMIT} on an episode's expected sum of a key of info or a reward component."
    )
    cost_period: Positive = _setting(
        "cost limits", 20.0, "Batches in which the policy answers a change of a multiplier.", needs=_COSTS
    )

    curiosity: bool = _setting("curiosity", False, "Also reward what is new.", shapes_network=True)
    curiosity_weight: NonNegative = _setting(
        "curiosity",
        0.01,
        "The spread of that reward, as a share of a typical reward of the task.",
        needs=_CURIOSITY,
        schedule="curiosity_schedule",
    )
    curiosity_schedule: Schedule = _setting(
        "curiosity", "linear", "How it falls to 0 over --steps.", needs=_CURIOSITY
    )
    curiosity_discount: Fraction = _setting("curiosity", 0.97, "γ of its value head.", needs=_CURIOSITY)

    learning_rate: Positive = _setting(
        "optimiser", 3e-4, "Adam's step size at the start.", schedule="learning_rate_schedule"
    )
    learning_rate_schedule: Schedule = _setting("optimiser", "linear", "How it falls to 0 over --steps.")
    precision: Literal["auto", "float32", "bfloat16"] = _setting(
        "optimiser",
        "auto",
        "What the update's encoder and dense layers compute in, if that is faster. "
        "auto is bfloat16 for PPO on Atari.",
    )
    max_gradient_norm: Positive = _setting("optimiser", 0.5, "Gradients are clipped to this norm.")


class Config(LoopSettings, Common):
    """Every setting of a run. Those that its algorithm declares are attributes too."""

    model_config = ConfigDict(extra="allow")

    @property
    def memory_width(self) -> int:
        """The size of the recurrent state, of which an LSTM has two parts."""
        return {None: 0, "gru": 1, "lstm": 2}[self.memory] * self.memory_size

    @property
    def is_offline(self) -> bool:
        return bool(self.dataset) and not self.actors and self.grpc_port is None

    @property
    def has_aggregators(self) -> bool:
        return not self.serial and (self.actors >= MANY_ACTORS if self.aggregate is None else self.aggregate)

    @property
    def envs_in_a_batch(self) -> int:
        return self.batch_envs or self.num_envs

    @property
    def lag_limit(self) -> int:
        """In updates. A turn of the actors takes several where a batch holds only some of them."""
        return -(-(self.lag + 1) * self.num_envs // self.envs_in_a_batch) - 1

    def for_learner(self) -> Config:
        """Each learner learns as the only one would, in a run of its share of a batch and of replay."""
        if self.learners == 1 and not self.batch_envs:
            return self
        envs = self.envs_in_a_batch // self.learners
        changes: dict[str, float] = {"num_envs": envs, "actors": self.actors * envs // self.num_envs}
        for name in ("replay_size", "replay_start", "batch_size") if self.replay_size else ():
            changes[name] = -(-getattr(self, name) // self.learners)
        # Adam divides by the gradient's noise, which is larger by this factor in a share of a minibatch.
        changes["learning_rate"] = self.learning_rate * math.sqrt(self.learners)
        return self.model_copy(update=changes | {"learners": 1, "batch_envs": None})

    @property
    def cost_keys(self) -> tuple[str, ...]:
        """The limited costs that are no component of the reward, and so come from info."""
        return tuple(
            key
            for key in self.cost_limits
            if not (key in self.reward_keys if self.reward_keys else _COMPONENT.fullmatch(key))
        )

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and keywords, innermost first."""
        return [
            call for one in self.wrappers for call in ([(one, {})] if isinstance(one, str) else one.items())
        ]

    def for_evaluation(self) -> Config:
        seed = self.seed if self.eval_seed is None else self.eval_seed
        changes = {"env_kwargs": self.env_kwargs | self.eval_env_kwargs, **AGAINST_RANDOM}
        return self.model_copy(update={"seed": seed, **changes})

    def as_group[Schema: Group](self, group: type[Schema]) -> Schema:
        """The same values under the types that an algorithm declares."""
        return cast(Schema, self)

    def to_dict(self, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
        """A resolved config gives every setting that its algorithm takes, and no other."""
        if mode == "json":
            return self.model_dump(mode=mode, exclude_unset=True)
        taken = {name.removesuffix("_") for name in self.model_fields_set}
        return {name: value for name, value in super().to_dict().items() if name in taken}

    def to_yaml(self, leaving_out: Collection[str] = ()) -> str:
        spelled = self.to_dict("json") | {
            "env_kwargs": self.env_kwargs,
            "eval_env_kwargs": self.eval_env_kwargs,
            "wrappers": list(self.wrappers),
        }
        return yaml_files.render({name: value for name, value in spelled.items() if name not in leaving_out})


def canonical(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Spells the keys as config.yaml does: num-envs as num_envs, and Python's lambda_ as lambda."""
    spelled: dict[str, Any] = {}
    for key, value in settings.items():
        if (name := str(key).replace("-", "_").removesuffix("_")) in spelled:
            raise UsageError(f"The setting {name!r} is given twice.")
        # A heading whose entries are all commented out reads as null.
        default = field.default if (field := Common.model_fields.get(name)) else None
        spelled[name] = default if value is None and default in ({}, ()) else value
    return spelled


def checked[Schema: Group](schema: type[Schema], settings: Mapping[str, Any]) -> Schema:
    """Checks each value's type and range."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing" or not problem["loc"]:
            raise UsageError(": ".join(map(str, [*problem["loc"], reason])) + ".") from None
        # Keywords may hold passwords, or whole tables.
        value = "that" if isinstance(problem["input"], Mapping) else f"{problem['input']!r:.200}"
        raise UsageError(f"{problem['loc'][0]} cannot be {value}: {reason}.") from None
