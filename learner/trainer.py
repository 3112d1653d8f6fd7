"""The learner's side of the loop: takes fragments, updates, and hands out weights and orders."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from greenroom.core.config import Config
from greenroom.core.messages import Example, Graph, SampleRequest, Weights
from greenroom.core.rollout import Fragment, Rollout
from greenroom.core.spec import Spec
from greenroom.learner import schedules
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.export import graphs
from greenroom.learner.learner import Learner
from greenroom.learner.progress import Progress
from greenroom.learner.sources import intake
from greenroom.learner.sources.replay_buffer import Replay, Sample
from greenroom.learner.tally import Tally

Publish = Callable[[Weights | None, list[SampleRequest]], None]


class Trainer:
    def __init__(
        self,
        spec: Spec,
        config: Config,
        checkpoint: Checkpoint | None,
        initial_weights: Mapping[str, np.ndarray] | None = None,
        export: Callable[[Learner], tuple[dict[str, Graph], Example]] = graphs.export_with_example,
    ) -> None:
        self._spec, self._config = spec, config
        self._learner = Learner(spec, config)
        self._component_weights = self._learner.algorithm.heads.component_weights
        self._intake = intake.start(config)
        self._replay = Replay(spec, config) if config.replay_size else None
        self._progress = Progress.from_json(checkpoint.progress if checkpoint else {}, len(spec.components))
        self._progress.starts += 1
        if checkpoint:
            self._learner.restore(checkpoint.learner)
        elif initial_weights:
            self._learner.start_from(initial_weights)
        # Off the host, copies take long enough to be worth hiding behind the update.
        self.stages = self._learner.device != "CPU"
        self._stager = ThreadPoolExecutor(1)
        self._staged_sample: Sample | None = None
        self._best = checkpoint.policies["best"] if checkpoint else self._learner.vector
        self._graphs, self._example = export(self._learner)

        self._outcome: str | None = None
        self._tally = Tally()
        self._idle_since: float | None = None

    def introduce(self) -> tuple[Graph, Example, str]:
        """What actors need before their first order, and what the learner runs on."""
        replay = f" with {self._replay.bytes / 1e6:,.0f} MB of replay" if self._replay else ""
        return self._graphs["act"], self._example, self._learner.describe_device() + replay

    def join(self, actors: Sequence[int], publish: Publish) -> None:
        """Sets actors to work. `publish` takes new weights, if there are any, and orders."""
        self._publish = publish
        for actor in actors:
            self._intake.join(actor)
        self._advance(has_new_weights=True)

    def leave(self, actor: int) -> int:
        """Returns how many fragments the actor delivered."""
        delivered = self._intake.leave(actor)
        self._advance()
        return delivered

    def disconnect(self) -> None:
        """Gives up every order, after the parameter server's death."""
        self._intake.members.clear()

    def stage(self, fragment: Fragment) -> Fragment:
        """Safe during an update. Replay lives on the host, so there its samples are staged instead."""
        return fragment if self._replay else fragment._replace(rollout=self._learner.stage(fragment.rollout))

    def receive(self, fragment: Fragment, generation: int) -> None:
        began = time.perf_counter()
        compiling = self._learner.compile_seconds
        self._tally.seconds["learner_waiting"] += began - (self._idle_since or began)
        self._tally.note_arrival(fragment)
        self._intake.add(fragment, generation, self._progress.updates)
        self._advance()
        self._idle_since = time.perf_counter()
        self._tally.seconds["compiling"] = self._learner.compile_seconds
        self._tally.seconds["update"] += (
            self._idle_since - began - (self._learner.compile_seconds - compiling)
        )

    def stop(self) -> None:
        self._outcome = self._outcome or "stopped"

    def outcome(self) -> str | None:
        """Why training is over, if it is: "steps", "return" or "stopped"."""
        return self._outcome

    def report(self) -> dict[str, Any]:
        """The counters, and the means of the metrics since the last report."""
        progress = self._progress
        *returns, length = progress.window.mean(axis=0).tolist() if len(progress.window) else [None]
        scheduled = schedules.scheduled(self._config, progress.env_steps)
        noted, metrics = self._tally.take()
        record = {
            "env_steps": progress.env_steps,
            "updates": progress.updates,
            "episodes": progress.episodes,
            "return_mean": progress.return_mean(self._component_weights),
            "return_best": progress.best_return,
            "return_component": dict(zip(self._spec.components, returns, strict=False)),
            "episode_length": length,
            "weights_version": progress.updates,
            "learning_rate": self._config.learning_rate * scheduled["learning_rate_factor"],
            "bad_steps": progress.bad_steps,
            "dropped_steps": self._intake.dropped_steps,
            "skipped_updates": progress.skipped_updates,
            "lag_limit": self._config.lag,
            **noted,
        }
        if self._replay:
            record |= {"replay_steps": self._replay.size, "epsilon": scheduled["epsilon"]}
        if metrics is not None:
            record |= self._learner.name_metrics(metrics)
        return record

    def checkpoint(self) -> Checkpoint:
        latest = self._learner.vector
        return Checkpoint(
            config=self._config.model_dump(mode="json"),
            spec=self._spec.to_json(),
            progress=self._progress.to_json(),
            learner=self._learner.save(),
            policies={"latest": latest, "best": latest if self._progress.best_return is None else self._best},
            graphs=self._graphs if all(graph.runtime == "litert" for graph in self._graphs.values()) else {},
        )

    def _advance(self, has_new_weights: bool = False) -> None:
        while not self._outcome and (batch := self._intake.take_batch()):
            self._learn(batch)
            has_new_weights = True
        orders = self._intake.take_requests()
        if not self._outcome and (orders or has_new_weights):
            self._publish(self.weights() if has_new_weights else None, orders)

    def weights(self) -> Weights:
        epsilon = schedules.scheduled(self._config, self._progress.env_steps)["epsilon"]
        return Weights(self._progress.updates, self._learner.vector, epsilon)

    def _learn(self, batch: list[Fragment]) -> None:
        progress, config = self._progress, self._config
        for fragment in batch:
            progress.add(fragment.episodes)
            progress.bad_steps += int(fragment.bad_steps.sum())
            self._tally.note_use(fragment, progress.updates)
        # A few lucky first episodes must not set a record that a full window can never beat.
        score = progress.return_mean(self._component_weights) if progress.is_window_full else None
        if score is not None and (progress.best_return is None or score >= progress.best_return):
            progress.best_return, self._best = score, self._learner.vector

        if self._replay:
            self._learn_from_replay(self._replay, batch)
        else:
            self._update(self._learner.join([fragment.rollout for fragment in batch]))
        progress.env_steps += sum(int(np.count_nonzero(fragment.rollout.weights)) for fragment in batch)
        if score is not None and config.stop_at_return is not None and score >= config.stop_at_return:
            self._outcome = "return"
        elif progress.env_steps >= config.steps:
            self._outcome = "steps"

    def _learn_from_replay(self, replay: Replay, batch: list[Fragment]) -> None:
        for fragment in batch:
            replay.add(fragment)
        if replay.size < self._config.replay_start:
            return
        random = np.random.default_rng([self._config.seed, self._progress.updates, 1])

        def draw() -> Sample:
            sample = replay.sample(self._learner.batching.items, random)
            return sample._replace(rollout=self._learner.stage(sample.rollout)) if self.stages else sample

        sample = self._staged_sample or draw()
        upcoming = self._stager.submit(draw) if self.stages else None
        errors = self._update(sample.rollout, sample.importance)
        self._staged_sample = upcoming.result() if upcoming else None
        if errors is not None:
            replay.reprioritise(sample.slots, errors)

    def _update(self, batch: Rollout, importance: np.ndarray | None = None) -> np.ndarray | None:
        """Returns the errors of replayed unrolls, unless the update was left out."""
        result = self._learner.update(batch, self._progress.updates, self._progress.env_steps, importance)
        self._progress.updates += 1
        if result is None:
            self._progress.skipped_updates += 1
            self._tally.note_skipped_update()
            return None
        self._tally.note_update(result.metrics)
        return result.priorities
