"""What an algorithm must say. The loop, transport, checkpoints and metrics are not its concern."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from greenroom.core import presets
from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.rollout import Rollout
from greenroom.core.settings import LoopSettings
from greenroom.core.spaces import UNBOUNDED
from greenroom.core.spec import Spec
from greenroom.learner.deferred import distributions, encoders, keras, tf
from greenroom.learner.update.inputs import LiveSettings, Noise

type Tensors = dict[str, "tf.Tensor"]


class Actions(NamedTuple):
    """A kind of action space."""

    name: str
    includes: Callable[[Spec], bool]


ANY_ACTIONS = Actions("any", lambda spec: True)
ONE_DISCRETE = Actions(
    "one Discrete", lambda spec: len(spec.actions) == 1 and isinstance(spec.actions[0].space, Discrete)
)
BOUNDED_BOX = Actions(
    "bounded Box",
    lambda spec: (
        not spec.mask_size
        and all(np.abs([leaf.space.low, leaf.space.high]).max() < UNBOUNDED for leaf in spec.actions)
    ),
)


class Decision(NamedTuple):
    actions: Sequence[tf.Tensor]  # [B, ...] for each leaf, before `to_env_action`
    log_probs: tf.Tensor  # [B]
    memory: tf.Tensor  # [B, memory_size]


class Loss(NamedTuple):
    terms: Tensors  # Their sum is minimised. Each is a scalar, or [K] with one entry for each head.
    statistics: Tensors  # Reported only, and of the same shapes.
    priorities: tf.Tensor | None = None  # [B], for unrolls that came from replay
    # If true, this gradient step and the batch's later ones are not taken.
    ends_update: tf.Tensor | None = None


class Step(NamedTuple):
    """What a gradient step knows beside its minibatch."""

    targets: Tensors  # The minibatch's share of what `prepare` returned, and from replay `importance` [1, B].
    # `epsilon`, `warmth` (the steps over warm_up_steps), and each setting that has a schedule.
    scheduled: Tensors
    target_network: Callable[[], AbstractContextManager]  # Inside it, layers use the weights' slow copy.
    reward_unit: tf.Tensor | float = 1.0  # The root mean square of the rewards so far that were not zero.
    value_unit: tf.Tensor | float = 1.0  # A quarter of the largest discounted sum of rewards so far.
    extra_units: tf.Tensor | Sequence[float] = ()  # The same for each head of a cost or of curiosity.


class Trained(NamedTuple):
    """Layers or variables that share an optimiser: one Adam and one clipping of the gradient's norm."""

    layers: Sequence[keras.Layer | keras.Variable]
    # By default the run's. Another keeps its ratio to the run's, through schedules and changes.
    learning_rate: float | None = None
    period: int = 1  # It steps on every so many gradient steps.


def stepwise[Method: Callable[..., Any]](loss: Method) -> Method:
    """Marks a loss that needs no successors, so that minibatches can be single steps, on a time axis of 1."""
    loss.is_stepwise = True  # type: ignore[attr-defined]
    return loss


class Algorithm(abc.ABC):
    """Declares itself in class attributes, and builds its layers in `__init__`. Its methods are traced once.

    A Keras variable that no optimiser trains is state: `prepare` and `loss` may assign to it.
    """

    class Settings(LoopSettings):
        """What it takes beside the settings of every run."""

    actions: ClassVar[Actions] = ANY_ACTIONS
    takes_memory: ClassVar[bool] = True
    has_critic: ClassVar[bool] = False  # One that acting does without, and that so may see more.
    is_offline: ClassVar[bool] = False  # It learns from a dataset alone.
    mixes_logs: ClassVar[bool] = False  # Its replay may hold steps whose probabilities are not known.
    presets: ClassVar[Sequence[presets.Preset]] = presets.FOR_ANY_ALGORITHM
    has_target = False
    target_rate_setting = "target_rate"

    optimisers: dict[str, Trained]
    settings: Any

    def __init__(self, spec: Spec, config: Config) -> None:
        self.spec, self.config, self.memory_size = spec, config, config.memory_width
        # In `prepare` and `loss` its real numbers are tensors, which change without a recompile.
        self.settings = LiveSettings(spec, config, self.Settings)
        self.heads: Heads = self.settings.heads
        self.noise = Noise()
        self.preprocessor = encoders.Preprocessor(spec, config)
        self.observers = self.preprocessor.new_observers()

    @classmethod
    def batching(cls, config: Config) -> Batching:
        if cls.is_offline:
            return Batching.logged(config)
        if config.replay_size:
            return Batching.replayed(config)
        return Batching.fresh(config, by_sequence=bool(config.memory) or not hasattr(cls.loss, "is_stepwise"))

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        """Raises UsageError for settings that do not go together."""

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        """The settings of every run that it would ignore, each with what it needs."""
        return {}

    @abc.abstractmethod
    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        """One step for B environments. With noise and ε [B, 1] at zero it must be greedy."""

    def value(self, inputs: encoders.Inputs, memory: tf.Tensor) -> tf.Tensor | None:
        """State values [B, K] in reward units, if the algorithm has baselines."""
        return None

    def prepare(self, rollout: Rollout) -> tuple[Tensors, Tensors]:
        """Runs once before a batch's gradient steps. Returns targets [T, B, ...] and statistics."""
        return {}, {}

    @abc.abstractmethod
    def loss(self, rollout: Rollout, step: Step) -> Loss:
        """The loss on one minibatch, which is whole unrolls unless the method is marked `stepwise`."""

    def adopt(self, torso: keras.Layer, policy: distributions.PolicyHead) -> None:
        """Takes the weights of a policy that was learned offline. Its other networks stay new."""
        raise UsageError(
            f"{self.config.algo} cannot start from a policy that was learned offline. Use ppo or sac."
        )

    def rewards_and_continuations(self, rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        """Without baselines: the weighted sum of the components, and γ where the episode goes on."""
        rewards = tf.reduce_sum(rollout.rewards * self.settings.reward_weights, -1)
        return rewards, self.settings.discount[0] * rollout.discounts
