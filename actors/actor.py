"""Steps a batch of environments with the learner's graph, and hands over what happened in fragments."""

import math
import time
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from greenroom.actors.envs import factory
from greenroom.actors.envs.goals import Goals
from greenroom.actors.envs.registry import Recipe
from greenroom.actors.inference import runtime
from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.play.base import Play
from greenroom.actors.play.hindsight import Hindsight
from greenroom.actors.play.seating import Opponent
from greenroom.actors.play.solo import Solo
from greenroom.actors.play.table import Table
from greenroom.actors.randomness import GlobalGenerators, streams
from greenroom.core.config import Config
from greenroom.core.errors import GreenroomError, RunError, UsageError
from greenroom.core.games import GameSpec
from greenroom.core.messages import EnvCall, Example, Graph, Weights
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.rollout import Fragment

ATARI_STEPS_PER_SECOND = 15
SECONDS_BETWEEN_PULSES = 1.0


class Actor:
    def __init__(
        self,
        recipe: Recipe,
        config: Config,
        index: int,
        spawn_key: Sequence[int] = (),
        first_env: int = 0,
        env_calls: Sequence[EnvCall] = (),
        opponents: Sequence[Opponent] = (),
    ) -> None:
        """`spawn_key` tells this actor's random streams from those of its forerunners at the same index."""
        self._config, self._index, self._opponents = config, index, opponents
        width = config.num_envs // config.actors
        first_seed, self._random = streams(config.seed, spawn_key, index, width)
        self._global_generators = GlobalGenerators(first_seed)
        with self._global_generators:
            with native_logs_hidden():  # The probe has shown the simulator's banner once already.
                self._envs = factory.make(recipe, config, width, first_seed, first_env + index * width)
            self.spec = self._envs.spec
            try:
                for call in env_calls:
                    self._call(call)
                self._first = self._envs.reset()
            except BaseException:
                self._envs.close()
                raise
        self._envs.after_step = self._count
        self._places = np.linspace(0, 1, config.num_envs, dtype=np.float32)[index :: config.actors]
        goals = Goals.of(self._envs, config) if config.hindsight and config.replay_size else None
        self._hindsight = goals and Hindsight(goals, self.spec, config, self._random.spawn(1)[0])
        self._number = 0
        self._idle_since: float | None = None

    def load(self, graphs: Sequence[Graph], examples: Sequence[Example] = ()) -> None:
        """Takes the acting graph of each policy."""
        runtime.verify(graphs, examples)
        spec, config, shared = self.spec, self._config, (self._places, self._random, self._first)
        self._play: Play = (
            Table(spec, config, list(map(BatchedPolicy, graphs)), self._opponents, *shared)
            if isinstance(spec, GameSpec)
            else Solo(spec, config, graphs[0], *shared, self._index)
        )

    def collect(self, weights: Weights, greedy: bool = False, most_steps: float = math.inf) -> Fragment:
        """After `most_steps` real steps, the rest of the fragment is padding."""
        began = self._last_pulse = time.perf_counter()
        play, self._steps = self._play, 0
        inference = simulation = 0.0
        with self._global_generators:
            play.begin(weights, greedy)
            while self._steps < most_steps and not play.is_full:
                before = time.perf_counter()
                actions = play.decide()
                between = time.perf_counter()
                shown = self._envs.step(actions)
                inference += between - before
                simulation += time.perf_counter() - between
                play.observe(shown)
                if self._hindsight:
                    self._hindsight.observe(shown)
        number = self._number
        self._number += 1 if play.is_full else 2  # Nothing goes on from padding.
        rollouts, steps, episodes, bad_steps = play.finish()
        name = number, weights.version
        relabels = self._hindsight.finish(name, rollouts[0]) if self._hindsight else {}

        waiting = began - (self._idle_since or began)
        self._idle_since = time.perf_counter()
        seconds = {
            "environment": simulation,
            "inference": inference,
            "packing": self._idle_since - began - inference - simulation,
            "actor_waiting": waiting,
        }
        return Fragment(rollouts, steps, self._index, *name, episodes, bad_steps, seconds, relabels)

    def call_env(self, call: EnvCall) -> list[Any] | GreenroomError:
        """An error is the caller's, and no fault of this actor, so it is returned."""
        try:
            with self._global_generators:
                return self._call(call)
        except UsageError as error:
            return error
        except Exception:
            return RunError(f"The environment's {call.method} failed:\n{traceback.format_exc().rstrip()}")

    def render(self) -> tuple[np.ndarray, float]:
        """A picture of the first environment, and how many make a second. For Atari, what the policy sees."""
        if isinstance(self._play, Solo) and self.spec.stack_padding:
            return self._play.states[0][0, -1], ATARI_STEPS_PER_SECOND
        picture, rate = self._envs.render()
        if not isinstance(picture, np.ndarray):
            raise UsageError("For a video, the environment's render() must return an array of pixels.")
        return picture, rate

    def close(self) -> None:
        self._envs.close()

    def _call(self, call: EnvCall) -> list[Any]:
        if not any(map(callable, self._envs.methods(call.method))):
            raise UsageError(f"The environment has no method {call.method!r}.")
        return self._envs.call(call)

    def _pulse(self, steps: int, silence: float) -> None:
        """Called about once a second within a fragment that takes longer, with its steps so far."""

    def _count(self, steps: int) -> None:
        self._steps += steps
        if (silence := time.perf_counter() - self._last_pulse) > SECONDS_BETWEEN_PULSES:
            self._pulse(int(self._steps), silence)
            self._last_pulse = time.perf_counter()
