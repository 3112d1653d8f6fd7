"""Steps a batch of environments with the learner's graph, and packs what happened into rollouts."""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np
from gymnasium.envs.registration import EnvSpec

from greenroom.actors import environments, runtime
from greenroom.actors.episodes import EpisodeCounter
from greenroom.actors.frames import FrameHistory
from greenroom.actors.randomness import draw_noise, streams
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.rollout import Chunk, blank, store_rewards, store_states
from greenroom.core.spec import Arrays
from greenroom.core.weights import Example, Graph, Weights

ATARI_STEPS_PER_SECOND = 15


class Actor:
    def __init__(
        self, registration: EnvSpec, config: Config, index: int, generation: Sequence[int] = ()
    ) -> None:
        """`generation` tells this actor's random streams from those of its forerunners at the same index."""
        self._config, self._index = config, index
        self._width = config.num_envs // config.actors
        first_seed, self._random = streams(config.seed, generation, index, self._width)
        with native_logs_hidden():  # The probe has shown the simulator's banner once already.
            self._envs = environments.make(registration, config, self._width, first_seed)
        self.spec = self._envs.spec
        self._heads = Heads(config, self.spec).count
        self._episodes = EpisodeCounter(self._width, len(self.spec.components))
        self._all_legal = np.ones((self._width, self.spec.mask_size), bool)
        self._ended = np.zeros(self._width, bool)
        self._idle_since: float | None = None
        self._observe(*self._envs.reset())
        padding = self.spec.stack_padding
        self._frames = FrameHistory(self._states[0], padding) if padding else None
        self._chunks = itertools.count()
        places = np.linspace(0, 1, config.num_envs, dtype=np.float32)[index :: config.actors, None]
        self._epsilon_exponents = 1 + config.epsilon_spread * places

    def load(self, graph: Graph, example: Example | None = None) -> None:
        self._policy = runtime.start(graph)
        if example:
            self._policy.verify(example)
        self._memory = np.zeros((self._width, graph.memory_size), np.float32)

    def collect(self, weights: Weights, greedy: bool = False) -> Chunk:
        began = time.perf_counter()
        steps, width, spec = self._config.unroll_length, self._width, self.spec
        self._policy.load(weights.vector)
        noise = draw_noise(spec, (steps, width), None if greedy else self._random)
        epsilon = np.float32(0 if greedy else weights.epsilon) ** self._epsilon_exponents
        rollout = blank(spec, steps, width, self._heads, self._memory.shape[1])
        rollout.memory[0] = self._memory
        rewards = np.empty((steps, width, len(spec.components)))
        terminated = np.empty((steps, width), bool)
        # By state: whether it is an episode's last, so that its step only resets, and whether it holds NaN.
        ended, unreadable = np.zeros((2, steps + 1, width), bool)

        def record_state(t: int) -> None:
            store_states(rollout, t, self._states)
            ended[t] = self._ended
            if self._masks is not self._all_legal:
                rollout.masks[t] = self._masks
            if self._unreadable is not None:
                unreadable[t] = self._unreadable

        record_state(0)
        inference = simulation = 0.0
        for t in range(steps):
            before = time.perf_counter()
            *chosen, log_probs, memory = self._policy(
                *self._states, self._memory, self._masks, noise[t], epsilon
            )
            between = time.perf_counter()
            step = self._envs.step(chosen[len(spec.actions) :])
            inference += between - before
            simulation += time.perf_counter() - between

            for store, action in zip(rollout.actions, chosen, strict=False):
                store[t] = action
            rollout.log_probs[t], rewards[t], terminated[t] = log_probs, step.rewards, step.terminated
            self._ended = step.terminated | step.truncated
            self._observe(step.states, step.masks)
            record_state(t + 1)
            if memory.size:
                memory[ended[t] | _voided(unreadable[t : t + 2], rewards[t : t + 1])[0]] = 0
                self._memory = memory

        played = ~ended[:-1]
        voided = played & _voided(unreadable, rewards)
        rewards = np.where(np.isfinite(rewards) & played[..., None], rewards, 0)
        episodes = self._episodes.add(rewards, played, ended[1:])
        store_rewards(rollout, rewards, self._config)
        rollout.discounts[:], rollout.weights[:] = ~terminated, played & ~voided
        if self._frames:
            self._frames.complete(rollout, resets=ended[:-1])

        waiting = began - (self._idle_since or began)
        self._idle_since = time.perf_counter()
        packing = self._idle_since - began - inference - simulation
        seconds = {
            "environment": simulation,
            "inference": inference,
            "packing": packing,
            "actor_waiting": waiting,
        }
        return Chunk(
            rollout, self._index, next(self._chunks), weights.version, episodes, voided.sum(axis=0), seconds
        )

    def render(self) -> tuple[np.ndarray, float]:
        """A picture of the first environment, and how many make a second. For Atari, what the policy sees."""
        picture, rate = (
            (self._states[0][0, -1], ATARI_STEPS_PER_SECOND) if self._frames else self._envs.render()
        )
        if not isinstance(picture, np.ndarray):
            raise UsageError("For a video, the environment's render() must return an array of pixels.")
        return picture, rate

    def close(self) -> None:
        self._envs.close()

    def _observe(self, states: Arrays, masks: np.ndarray | None) -> None:
        """Takes the next states. The policy sees zeros for NaN, so that its action stays in the space."""
        self._unreadable: np.ndarray | None = None
        if not math.isfinite(sum([state.sum() for state in states if state.dtype == np.float32])):
            finite = [np.isfinite(state).reshape(self._width, -1).all(axis=1) for state in states]
            self._unreadable = ~np.all(finite, axis=0)
            states = tuple(np.nan_to_num(state, posinf=0, neginf=0) for state in states)
        self._states, self._masks = states, self._all_legal if masks is None else masks
        if masks is not None:
            for column in np.flatnonzero(self.spec.without_choice(masks) & ~self._ended):
                raise UsageError(
                    f"The action_mask of environment {column} of actor {self._index} allows no action, "
                    "though its episode has not ended."
                )


def _voided(unreadable_states: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A bad observation voids the steps on both sides of it, and a bad reward its own."""
    return unreadable_states[:-1] | unreadable_states[1:] | ~np.isfinite(rewards).all(axis=-1)
