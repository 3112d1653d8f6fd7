"""Builds the workers of a run where they are placed. Only there are their heavy imports made."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from greenroom.actors.actor import Actor
from greenroom.actors.inference import runtime
from greenroom.actors.logs import rollouts as logged
from greenroom.actors.logs.dataset import Dataset
from greenroom.core import own_code
from greenroom.core.messages import Deliver, Example, Graph, Pulse, SendPulses, Weights
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.progress import Progress
from greenroom.learner.sources import intake
from greenroom.learner.sources.base import Source
from greenroom.learner.tensorflow_setup import load_tensorflow
from greenroom.learner.trainer import Trainer

if TYPE_CHECKING:
    from greenroom.learner.learner import Learner
    from greenroom.learner.learners import Learners


class Abandoned(BaseException):
    """The run has no more use for the fragment in progress."""


class DeliveringActor(Actor):
    """An actor that sends each fragment straight to its learner, or to its node's aggregator."""

    def __init__(self, job: Job, index: int, spawn_key: Sequence[int]) -> None:
        assert job.recipe
        super().__init__(
            job.recipe, job.config, index, spawn_key, env_calls=job.env_calls, opponents=job.opponents
        )
        self._generation, self._delivered_steps = -1, 0

    def connect(self, deliver: Deliver, send_pulses: SendPulses) -> None:
        self._deliver, self._send_pulses = deliver, send_pulses
        self._is_wanted: Future[bool] | None = None

    def sample(self, weights: Weights, generation: int, step_limit: float) -> None:
        if generation != self._generation:
            self._generation, self._delivered_steps = generation, 0
        try:
            self._check_is_wanted()
            fragment = self.collect(weights, most_steps=step_limit - self._delivered_steps)
        except Abandoned:
            return
        self._delivered_steps += int(fragment.steps.sum())
        self._deliver(fragment, generation)

    def _pulse(self, steps: int, silence: float) -> None:
        """One at a time, and without waiting for a learner that may be busy."""
        self._check_is_wanted()
        if self._is_wanted is None or self._is_wanted.done():
            self._is_wanted = self._send_pulses([Pulse(self._index, steps, silence)])
        self._check_is_wanted()

    def _check_is_wanted(self) -> None:
        if (answer := self._is_wanted) and answer.done() and (answer.exception() or not answer.result()):
            raise Abandoned


def trainer(job: Job, checkpoint: Checkpoint | None, rank: int = 0) -> Trainer:
    load_tensorflow(job.config, job.learner_threads)
    from greenroom.learner.learners import Learners

    if job.learner_code:  # Unpacked only now, since it loads TensorFlow, which must be set up first.
        own_code.objects.update(cloudpickle.loads(job.learner_code))
    learners = Learners(job.spec, job.config, job.code_is_fixed)
    if checkpoint:
        learners.restore(checkpoint.learner)
    elif job.clone and job.initial_weights is not None:
        learners[0].start_from_clone(*job.clone, job.initial_weights)
    elif job.initial_weights is not None:
        learners.start_from(job.initial_weights)
    progress = Progress(job.spec, job.config, checkpoint)
    sources = [
        _source(job, learner, policy, progress.counters.starts) for policy, learner in enumerate(learners)
    ]
    exported = ([], []) if rank else export_graphs(learners)
    return Trainer(learners, intake.start(job.config, rank), sources, progress, exported, rank)


def _source(job: Job, learner: Learner, policy: int, starts: int) -> Source:
    from greenroom.learner.sources.fresh import FreshRollouts
    from greenroom.learner.sources.logs import LoggedRollouts, Logs, Window
    from greenroom.learner.sources.replay import ReplayedRollouts

    if not job.dataset:
        return (ReplayedRollouts if job.config.replay_size else FreshRollouts)(learner, policy)
    dataset = Dataset(job.dataset)
    logs = Logs(
        dataset.episodes, dataset.steps, functools.partial(logged.read, dataset, job.spec, job.config)
    )
    if job.config.is_offline:
        return LoggedRollouts(learner, logs, starts)
    return ReplayedRollouts(
        learner, policy, Window(learner, logs, np.arange(logs.episodes), [job.config.seed, starts])
    )


def export_graphs(learners: Learners) -> tuple[list[dict[str, Graph]], list[Example]]:
    """Each policy's graphs, which find their weights in the vector of all."""
    exported = list(map(_exported, learners))
    graphs = [
        {name: graph._replace(start=start) for name, graph in own.items()}
        for (own, _), start in zip(exported, learners.starts, strict=True)
    ]
    return graphs, [example for _, example in exported]


def _exported(learner: Learner) -> tuple[dict[str, Graph], Example]:
    """LiteRT converts some of the user's own layers that it then cannot run, so its graph is tried first."""
    from greenroom.learner.export.graphs import export_with_example

    program = learner.program
    if program.exported is None:
        graphs, example = program.exported = export_with_example(learner)
        try:
            if graphs["act"].runtime == "litert":
                runtime.start(graphs["act"]).verify(example)
        except RuntimeError:
            program.exported = export_with_example(learner, use_litert=False)
    return program.exported
