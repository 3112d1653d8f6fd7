"""The learner's side of the loop: trains on a source's batches, and hands out weights and requests."""

from __future__ import annotations

import collections
import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple

import numpy as np

from greenroom.core.bundle import Bundle, Delivery
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import Example, Graph, Publish, Pulse, Weights
from greenroom.core.metric_names import Record
from greenroom.core.rollout import Fragment, Rollout
from greenroom.learner import schedules, staging
from greenroom.learner.accounts import Accounts
from greenroom.learner.checkpoints import Checkpoint, prefixes
from greenroom.learner.consensus import Consensus, Contribution, Peers, Shared, averaged
from greenroom.learner.export.acting_weights import ActingWeights
from greenroom.learner.progress import Evidence, Outcome, Progress, Snapshot
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.intake import Intake
from greenroom.learner.sources.replay_segments import Increment, Segment
from greenroom.learner.tally import Pace, Tally

if TYPE_CHECKING:  # The driver names this class's methods, and loads no TensorFlow.
    from greenroom.learner.learners import Learners

# A copy fills pinned memory at once, and then waits for the kernels that were launched before it.
MOST_COPIES_AT_ONCE = 32


class Introduction(NamedTuple):
    """What actors need before their first sample request, and what the learner runs on."""

    graphs: Sequence[Graph]  # One for each policy.
    examples: Sequence[Example]
    device: str
    whole_graphs: Sequence[Graph]  # The same, for a snapshot's vector, which has the critics too.


def _in_turn[**Arguments, Answer](
    method: Callable[Concatenate[Trainer, Arguments], Answer],
) -> Callable[Concatenate[Trainer, Arguments], Answer]:
    """Where updates have a thread of their own, the method runs there, after those that are due."""

    @functools.wraps(method)
    def call(self: Trainer, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        if self._thread is None:
            return method(self, *args, **kwargs)
        return self._thread.submit(method, self, *args, **kwargs).result()

    return call


class Trainer:
    def __init__(
        self,
        learners: Learners,
        intake: Intake,
        sources: Sequence[Source],
        progress: Progress,
        exported: tuple[list[dict[str, Graph]], list[Example]],
        rank: int = 0,
    ) -> None:
        """Each policy has a learner, a source, graphs and an example. Rank 0 speaks for the run."""
        self._learners, self._intake, self._sources, self._progress = learners, intake, sources, progress
        self._counters, self._tally = progress.counters, Tally(len(learners))
        self._accounts = Accounts(learners, progress, self._tally)
        self._graphs, self._examples = exported
        self._acting = ActingWeights([graphs["act"] for graphs in self._graphs])
        self._vector = learners.vector
        self._rank, self._peers = rank, Peers(self._gather, ())
        self._contributions: dict[int, Contribution] = {}
        self._awaits_consensus = False
        # Off the host, copies take long enough to be worth hiding behind the update.
        self._thread = None if learners[0].device == "CPU" else ThreadPoolExecutor(1)
        self._stagers = ThreadPoolExecutor(MOST_COPIES_AT_ONCE)
        self._receipts: collections.deque[Future] = collections.deque()
        progress.best.remember(self._counters.updates, self._vector)

    def introduce(self) -> Introduction:
        config, device = self._learners.config, self._learners[0].describe_device()
        if megabytes := sum(source.stored_bytes for source in self._sources) * config.learners / 1e6:
            device += f" with {megabytes:,.0f} MB of replay"
            if config.save_replay:
                steps = config.steps * sum(map(self._learners.spec.columns, self._learners.spec.policies))
                on_disk = megabytes * min(steps / config.replay_size, 1)
                device += f", which will take about {on_disk:,.{int(on_disk < 10)}f} MB of disk"
        whole = [graphs["act"] for graphs in self._graphs]
        examples = list(map(ActingWeights.example, whole, self._examples, strict=True))
        return Introduction(self._acting.graphs, examples, device, whole)

    def meet(self, peers: Peers) -> None:
        """Where there are several learners."""
        self._peers = peers if self._rank else peers._replace(contribute=self._gather)

    @_in_turn
    def join(self, actors: Sequence[int], publish: Publish) -> None:
        """Sets actors to work."""
        self._publish = publish
        self._intake.join(actors)
        self._advance(sends_weights=not self._rank)

    @_in_turn
    def leave(self, actor: int) -> int:
        """Returns how many fragments the actor delivered."""
        delivered = self._intake.leave(actor)
        self._advance()
        return delivered

    @_in_turn
    def disconnect(self) -> None:
        """Gives up every sample request, after the parameter server's death."""
        self._intake.members.clear()

    @_in_turn
    def work_alone(self, again: Callable[..., None]) -> None:
        """One update of a run without actors. `again` posts the next behind any other message."""
        if self._progress.outcome:
            return
        began, compiling = time.perf_counter(), self._learners.compile_seconds
        (learner,), (source,) = self._learners, self._sources
        batch = source.next_batch((), self._counters.updates)
        assert batch
        self._accounts.note_updates([{0: self._update(0, batch)}])
        self._vector = self._learners.vector
        self._progress.count(int(batch.rollout.weights.sum()) * learner.config.epochs)
        self._progress.note_weights(self.weights())
        if source.held_out and self._progress.is_assessment_due():
            terms = learner.assess(source.held_out).get("loss", {"policy": math.inf})
            self._progress.note_held_out_loss(terms.get("policy", sum(terms.values())), self._vector)
        self._tally.note_work(began, self._learners.compile_seconds - compiling)
        again(again)

    def receive(self, fragment: Fragment, generation: int) -> None:
        self._accept(fragment.rollouts, lambda rollouts: [(fragment._replace(rollouts=rollouts), generation)])

    def receive_bundle(self, bundle: Bundle) -> None:
        self._accept(
            bundle.rollouts, lambda rollouts: bundle._replace(rollouts=rollouts).unpacked(staging.unstack)
        )

    @_in_turn
    def gather(self, contribution: Contribution) -> None:
        for fragment in contribution.fragments:
            self._tally.note_arrival(fragment)
        self._gather(contribution)
        self._take_in(())

    @_in_turn
    def agree(self, consensus: Consensus) -> None:
        shared, self._counters.updates, self._counters.env_steps, self._progress.costs.multipliers = consensus
        self._adopt(shared)
        self._awaits_consensus = False
        self._advance()

    @_in_turn
    def note_collecting(self, pulses: Sequence[Pulse]) -> bool:
        """Returns whether their fragments are still wanted."""
        for pulse in pulses:
            self._tally.note_collecting(*pulse)
        return not self._progress.outcome

    @_in_turn
    def stop(self, outcome: Outcome = "stopped") -> None:
        self._progress.outcome = self._progress.outcome or outcome

    def outcome(self) -> Outcome | None:
        """Why training is over, if it is. It is asked often, so it waits for no update on another thread."""
        while self._receipts and self._receipts[0].done():
            self._receipts.popleft().result()
        return self._progress.outcome

    @_in_turn
    def configure(self, config: Config) -> str | None:
        """Returns why it cannot, if so, which is no fault of the learner's."""
        try:
            self._learners.configure(config)
        except UsageError as refusal:
            return str(refusal)
        self._progress.configure(config)
        return None

    @_in_turn
    def take_snapshot(self, or_newest: bool) -> Snapshot | None:
        """The next weights that are due for evaluation by steps."""
        if self._progress.snapshots:
            return self._progress.snapshots.popleft()
        return Snapshot(self.weights(), self._counters.env_steps) if or_newest else None

    @_in_turn
    def note_evaluation(self, scores: Record, weights: Weights) -> None:
        self._progress.note_evaluation(scores, weights)

    @_in_turn
    def report(self) -> tuple[dict[str, Any], Pace]:
        """The counters, and the means of the metrics since the last report."""
        return self._accounts.report(self._counts(), self._intake.waiting_steps)

    @_in_turn
    def checkpoint(self) -> Checkpoint:
        learners, best, league = self._learners, self._progress.best.vector, self._progress.league
        graphs = {
            prefix + name: graph
            for prefix, own in zip(prefixes(learners.spec), self._graphs, strict=True)
            for name, graph in own.items()
        }
        if self._awaits_consensus:  # Its own update is only a part of the run's next one.
            for learner, vector in zip(learners, learners.split(self._vector), strict=True):
                learner.adopt(vector)
        best = self._vector if best is None else np.concatenate(learners.split(best))
        return Checkpoint(
            config=learners.config.to_dict("json"),
            spec=learners.spec.to_json(),
            progress=self._progress.to_json(),
            learner=learners.save(),
            policies={"latest": self._vector, "best": best} | (league.arrays() if league else {}),
            graphs=graphs if all(graph.runtime == "litert" for graph in graphs.values()) else {},
        )

    @_in_turn
    def replay_increment(self, policy: int) -> Increment | None:
        return self._sources[policy].increment()

    @_in_turn
    def restore_replay(self, policy: int, segment: Segment) -> bool:
        return self._sources[policy].restore(segment)

    @_in_turn
    def evidence(self) -> Evidence:
        return self._progress.evidence(any(one.rewards.task.has_seen_reward for one in self._learners))

    def _accept(
        self, rollouts: Sequence[Rollout], deliveries: Callable[[Sequence[Rollout]], Sequence[Delivery]]
    ) -> None:
        if self._thread is None:
            return self._take_in(deliveries(rollouts))
        staged = self._stagers.submit(
            lambda: deliveries(
                [source.stage(one) for source, one in zip(self._sources, rollouts, strict=False)]
            )
        )
        self._receipts.append(self._thread.submit(lambda: self._take_in(staged.result())))

    def _take_in(self, deliveries: Sequence[Delivery]) -> None:
        began, compiling = time.perf_counter(), self._learners.compile_seconds
        for fragment, generation in deliveries:
            self._tally.note_arrival(fragment)
            self._intake.add(fragment, generation, self._counters.updates)
        self._advance()
        self._tally.note_work(began, self._learners.compile_seconds - compiling)

    def _advance(self, sends_weights: bool = False) -> None:
        counters, progress = self._counters, self._progress
        while not (progress.outcome or self._awaits_consensus) and (
            fragments := self._intake.take_batch(counters.updates)
        ):
            self._awaits_consensus = True
            self._peers.contribute(self._train(fragments))
        requests = self._intake.take_requests(self._learners.config.steps, counters.env_steps)
        if not progress.outcome and (requests or sends_weights):
            self._publish(self._acting(self.weights()) if sends_weights else None, requests)

    def _train(self, fragments: Sequence[Fragment]) -> Contribution:
        config, updates = self._learners.config, {}
        outliers = np.zeros((len(fragments), len(fragments[0].steps)), int)
        for policy, (learner, source) in enumerate(zip(self._learners, self._sources, strict=True)):
            fragments = learner.rewards.with_curiosity(fragments, policy)
            counts = learner.observe_rewards([fragment.rollouts[policy] for fragment in fragments])
            outliers += counts.reshape(*outliers.shape, -1).sum(axis=-1)
            if batch := source.next_batch(fragments, self._counters.updates):
                updates[policy] = self._update(policy, batch)
        steps = config.learners * sum(int(fragment.steps.sum()) for fragment in fragments)
        return Contribution(
            self._rank,
            updates,
            [one._replace(rollouts=(), relabels={}) for one in fragments] if self._rank else fragments,
            outliers,
            [learner.rewards.latest for learner in self._learners if config.cost_limits],
            self._intake.take_requests(config.steps, self._counters.env_steps + steps),
            self._counts(),
            [Shared.of(learner) for learner in self._learners if config.learners > 1],
        )

    def _update(self, policy: int, batch: Batch) -> np.ndarray | None:
        """Returns its metrics, if it was finite."""
        learner, counters = self._learners[policy], self._counters
        learner.rewards.multipliers = self._progress.costs.multipliers
        result = learner.update(batch.rollout, counters.updates, counters.env_steps, batch.importance)
        self._sources[policy].finish_batch(result.priorities if result else None)
        return result.metrics if result else None

    def _gather(self, contribution: Contribution) -> None:
        self._contributions[contribution.rank] = contribution
        if len(self._contributions) < self._learners.config.learners or self._progress.outcome:
            return
        every = [self._contributions.pop(rank) for rank in sorted(self._contributions)]
        shared, counters = averaged(every), self._counters
        self._adopt(shared)
        self._awaits_consensus = False
        self._accounts.note_batch(every)
        self._progress.note_weights(self.weights())
        if not self._progress.outcome:
            self._publish(
                self._acting(self.weights()), [request for one in every for request in one.requests]
            )
            for agree in self._peers.agree:
                agree(
                    Consensus(shared, counters.updates, counters.env_steps, self._progress.costs.multipliers)
                )

    def _adopt(self, shared: Sequence[Shared]) -> None:
        for learner, own in zip(self._learners, shared, strict=False):
            own.give_to(learner)
        self._vector = self._learners.vector

    def _counts(self) -> dict[str, int]:
        counts = {"dropped_steps": self._intake.dropped_steps}
        if self._learners.config.replay_size:
            counts["replay_steps"] = sum(source.stored_steps for source in self._sources)
        return counts

    def weights(self) -> Weights:
        config, steps, version = self._learners.config, self._counters.env_steps, self._counters.updates
        correlation = schedules.noise_correlation(config, steps, self._progress.is_stuck)
        epsilon, league = schedules.epsilon(config, steps), self._progress.league
        rival = league.rival(version) if league else None
        return Weights(version, self._vector, epsilon, correlation, rival and rival._replace(epsilon=epsilon))
