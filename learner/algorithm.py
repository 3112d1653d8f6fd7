"""What an algorithm must say. The loop, transport, checkpoints and metrics are not its concern."""

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import keras
import tensorflow as tf

from greenroom.core import algorithms, own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.encoders import Inputs, Preprocessor

Tensors = dict[str, tf.Tensor]


class Decision(NamedTuple):
    actions: Sequence[tf.Tensor]  # [B, ...] for each leaf, before `to_env_action`
    log_probs: tf.Tensor  # [B]
    memory: tf.Tensor  # [B, memory_size]


class Loss(NamedTuple):
    terms: Tensors  # Their sum is minimised. Each is a scalar, or [K] with one entry for each head.
    statistics: Tensors  # Reported only, and of the same shapes.
    priorities: tf.Tensor | None = None  # [B], for unrolls that came from replay


class Step(NamedTuple):
    """What a gradient step knows beside its minibatch."""

    targets: Tensors  # The minibatch's share of what `prepare` returned, and from replay `importance` [1, B].
    scheduled: Tensors  # The present `clip` and `entropy_cost`.
    target_network: Callable[[], AbstractContextManager]  # Inside it, layers use the weights' slow copy.


class Trained(NamedTuple):
    """Layers that share an optimiser: one Adam and one clipping of the gradient's norm."""

    layers: Sequence[keras.Layer]
    learning_rate: float


class Algorithm(abc.ABC):
    """Builds its layers in `__init__`. All methods are traced once, with the weights swapped in."""

    optimisers: dict[str, Trained]
    has_target = False

    def __init__(self, spec: Spec, config: Config) -> None:
        self.spec, self.config, self.memory_size = spec, config, config.memory_width
        self.heads = Heads(config, spec)
        self.preprocessor = Preprocessor(spec, config)

    @abc.abstractmethod
    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        """One step for B environments. With noise and ε [B, 1] at zero it must be greedy."""

    def value(self, inputs: Inputs, memory: tf.Tensor) -> tf.Tensor | None:
        """State values [B, K] in reward units, if the algorithm has baselines."""
        return None

    def prepare(self, rollout: Rollout) -> tuple[Tensors, Tensors]:
        """Runs once before a batch's gradient steps. Returns targets [T, B, ...] and statistics."""
        return {}, {}

    @abc.abstractmethod
    def loss(self, rollout: Rollout, step: Step) -> Loss:
        """The loss on one minibatch.

        A minibatch is whole unrolls. Only the built-in actor-critics, without memory or pixel control, get
        shuffled steps instead if they take several gradient steps: a time axis of 1 and no successors.
        """

    def rewards_and_continuations(self, rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        """Without baselines: the weighted sum of the components, and γ where the episode goes on."""
        rewards = tf.reduce_sum(rollout.rewards * self.heads.reward_weights, -1)
        return rewards, self.heads.discount[0] * rollout.discounts


def build(spec: Spec, config: Config) -> Algorithm:
    name = config.algo
    if name in algorithms.ALGORITHMS:
        name = f"greenroom.learner.algorithms.{name}:{algorithms.ALGORITHMS[name].class_name}"
    kind = own_code.load(name, "algo")
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UsageError(f"algo {name} must be a subclass of greenroom.learner.algorithm.Algorithm.")
    return kind(spec, config)
