"""For a run whose return has not risen: what its metrics show, and what to try."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from greenroom.core.config import Config
from greenroom.core.metric_names import Record
from greenroom.core.spec import Spec
from greenroom.learner.progress import Evidence

FEWEST_EPISODES = 5  # At each end of the run. With fewer, nothing is said about its return.
STANDARD_ERRORS = 2.0  # A smaller gain is taken for chance.
HORIZONS_IN_A_LONG_EPISODE = 4
# Entropy has collapsed under this share of a uniform choice's, or under that of a Gaussian with this σ.
COLLAPSED_SHARE, COLLAPSED_STD = 0.05, 0.04
FEW_UPDATES = 50


class Diagnosis:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._lowest_entropy = COLLAPSED_SHARE * np.log(spec.choices).sum() + spec.continuous_size * math.log(
            COLLAPSED_STD * math.sqrt(2 * math.pi * math.e)
        )
        self._collapsed_at: int | None = None

    def at_the_start(self, config: Config) -> str | None:
        """Why goals that the user would expect to be relabelled are not."""
        spec = self._spec
        if not (spec.goal_leaves and config.replay_size) or config.hindsight or spec.goals == "consistent":
            return None
        if not spec.goals:
            return "Goals are not relabelled in hindsight, since the environment has no compute_reward."
        return (
            "Goals are not relabelled in hindsight, since compute_reward does not give the rewards that step "
            "gives. If step only adds a term that no goal changes, give --hindsight."
        )

    def note(self, record: Record) -> None:
        if record.get("entropy", math.inf) < self._lowest_entropy:
            self._collapsed_at = self._collapsed_at or record["env_steps"]
        elif "entropy" in record:
            self._collapsed_at = None

    def text(self, config: Config, record: Record, evidence: Evidence) -> str | None:
        """None for a run that has learned, or that is too short to tell."""
        first, last = evidence.first_returns, evidence.last_returns
        if not evidence.has_seen_reward:
            heading, findings = "No reward was ever seen.", [self._exploring(config)]
        elif evidence.is_blind:
            advice = (
                "The agents only win from each other, so their mean return shows nothing. Try --self-play."
            )
            return None if config.self_play or len(first) < FEWEST_EPISODES else advice
        elif config.init_from or len(first) < FEWEST_EPISODES or _has_risen(first, last):
            return None
        else:
            heading = (
                f"The return has not clearly risen: {np.mean(first):.4g} in the first {len(first)} episodes, "
                f"and {np.mean(last):.4g} in the last {len(last)}."
            )
            findings = list(self._findings(config, record, evidence))
        findings.append("Give it more --steps, or let `greenroom tune` search the settings.")
        return "\n- ".join([heading, *findings])

    def _findings(self, config: Config, record: Record, evidence: Evidence) -> Iterator[str]:
        returns, best = [*evidence.first_returns, *evidence.last_returns], record["return_best"]
        if best is not None and best > max(returns):
            yield f"It had reached {best:.4g} and fell back. Use --best, or lower --learning-rate."
        if min(returns) == max(returns):
            yield f"These episodes all had the same return. {self._exploring(config)}"
        if self._collapsed_at:
            more = "--entropy-cost" if hasattr(config, "entropy_cost") else "--target-entropy"
            yield (
                f"Entropy had collapsed by {self._collapsed_at:,} steps, which ends exploration. "
                f"Raise {more}, or lower --learning-rate."
            )
        length, discount = record["episode_length"], max(config.discount)
        if length * (1 - discount) > HORIZONS_IN_A_LONG_EPISODE:
            yield (
                f"Episodes last {length:,.0f} steps, and the discount looks about {1 / (1 - discount):,.0f} "
                f"ahead. If actions pay off late, try --discount {1 - float(f'{1 / length:.1g}'):.10g}."
            )
        if record["updates"] < FEW_UPDATES:
            yield f"There were only {record['updates']} updates."

    def _exploring(self, config: Config) -> str:
        can_correlate = self._spec.continuous_size and "noise_correlation" in config.to_dict()
        if config.noise_correlation or can_correlate:
            setting = "noise-correlation-steps" if config.noise_correlation else "noise-correlation"
        else:
            setting = "entropy-cost" if hasattr(config, "entropy_cost") else "epsilon-steps"
        curious = "raise --curiosity-weight" if config.curiosity else "try --curiosity"
        return (
            f"Exploration may never reach what is rewarded: {curious}, add a reward for getting closer, "
            f"start from easier episodes, or raise --{setting}."
        )


def _has_risen(first: Sequence[float], last: Sequence[float]) -> bool:
    error = math.sqrt(np.var(first, ddof=1) / len(first) + np.var(last, ddof=1) / len(last))
    return bool(np.mean(last) - np.mean(first) > STANDARD_ERRORS * error)
