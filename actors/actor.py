"""Steps a batch of environments with the learner's graph, and packs what happened into rollouts."""

import math
import time
from collections.abc import Sequence

import numpy as np
from gymnasium.envs.registration import EnvSpec

from greenroom.actors import environments, runtime
from greenroom.actors.episodes import EpisodeCounter
from greenroom.actors.frames import stack_indices
from greenroom.actors.randomness import draw_noise, streams
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.rollout import Chunk, Rollout
from greenroom.core.spec import Arrays
from greenroom.core.weights import Example, Graph, Weights


class Actor:
    def __init__(
        self, registration: EnvSpec, config: Config, index: int, generation: Sequence[int] = ()
    ) -> None:
        """`generation` tells this actor's random streams from those of its forerunners at the same index."""
        self._config, self._index = config, index
        self._width = config.num_envs // config.actors
        first_seed, self._random = streams(config.seed, generation, index, self._width)
        self._envs = environments.make(registration, config, self._width, first_seed)
        self.spec = self._envs.spec
        self._heads = Heads(config, self.spec).count
        self._episodes = EpisodeCounter(self._width, len(self.spec.components))
        self._all_legal = np.ones((self._width, self.spec.mask_size), bool)
        self._ended = np.zeros(self._width, bool)
        self._idle_since: float | None = None
        self._observe(*self._envs.reset())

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
        epsilon = np.full((width, 1), 0 if greedy else weights.epsilon, np.float32)

        states = [np.empty((steps + 1, width, *leaf.shape), leaf.dtype) for leaf in spec.observations]
        frames: Arrays = ()
        if spec.stack_padding:
            depth, *frame_shape = spec.observations[0].shape
            frames = (np.zeros((1 + depth + steps, width, *frame_shape), np.uint8),)
            frames[0][1:depth] = self._states[0][:, :-1].swapaxes(0, 1)
            states = [frames[0][depth:]]
        actions = tuple(np.empty((steps, width, *leaf.shape), leaf.action_dtype) for leaf in spec.actions)
        rewards = np.empty((steps, width, len(spec.components)))
        log_probs = np.empty((steps, width), np.float32)
        masks = np.ones((steps + 1, width, spec.mask_size), bool)
        terminated, voided = np.zeros((2, steps, width), bool)
        ended = np.empty((steps + 1, width), bool)  # Row t: the episode has ended, so step t only resets.
        first_memory = self._memory[None]

        def record_state(t: int) -> None:
            for store, state in zip(states, self._states, strict=True):
                store[t] = state[:, -1] if frames else state
            if self._masks is not self._all_legal:
                masks[t] = self._masks
            ended[t] = self._ended

        inference = simulation = 0.0
        for t in range(steps):
            record_state(t)
            before = time.perf_counter()
            *chosen, log_probs[t], memory = self._policy(
                *self._states, self._memory, self._masks, noise[t], epsilon
            )
            between = time.perf_counter()
            step = self._envs.step(chosen[len(actions) :])
            inference += between - before
            simulation += time.perf_counter() - between

            for store, action in zip(actions, chosen, strict=False):
                store[t] = action
            rewards[t], terminated[t] = step.rewards, step.terminated
            self._ended = step.terminated | step.truncated
            was_unreadable = self._unreadable
            self._observe(step.states, step.masks)
            for unreadable in (was_unreadable, self._unreadable):
                if unreadable is not None:
                    voided[t] |= unreadable
            if memory.size:
                memory[ended[t] | voided[t] | ~np.isfinite(rewards[t]).all(axis=-1)] = 0
                self._memory = memory
        record_state(steps)

        played = ~ended[:-1]
        readable = np.isfinite(rewards)
        voided = played & (voided | ~readable.all(axis=-1))
        rewards = np.where(readable & played[..., None], rewards, 0)
        episodes = self._episodes.add(rewards, played, ended[1:])
        if self._config.clip_rewards:
            rewards = rewards.clip(-1, 1)
        if spec.stack_padding:
            states = [stack_indices(ended[:-1], depth, spec.stack_padding)]
        rollout = Rollout(
            states=tuple(states),
            actions=actions,
            rewards=np.full((steps, width, self._heads), rewards, np.float32),
            discounts=(~terminated).astype(np.float32),
            weights=(played & ~voided).astype(np.float32),
            log_probs=log_probs,
            masks=masks,
            memory=first_memory,
            frames=frames,
        )
        waiting = began - (self._idle_since or began)
        self._idle_since = time.perf_counter()
        packing = self._idle_since - began - inference - simulation
        seconds = {
            "environment": simulation,
            "inference": inference,
            "packing": packing,
            "actor_waiting": waiting,
        }
        return Chunk(rollout, self._index, weights.version, episodes, voided.sum(axis=0), seconds)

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
