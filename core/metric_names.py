"""The metrics of a run, by their keys in metrics.jsonl."""

from typing import Any, NamedTuple

Record = dict[str, Any]  # A line of metrics.jsonl.


class Family(NamedTuple):
    help: str
    labels: str = ""  # Apart by spaces: one for each level of nesting.
    is_counter: bool = False


# Prometheus gets them with greenroom_ before, and _total after a counter.
FAMILIES = {
    "env_steps": Family("Real environment transitions trained on.", is_counter=True),
    "steps_collected": Family("Those, and the transitions that slow actors have made toward the next batch."),
    "updates": Family("Learner updates.", is_counter=True),
    "episodes": Family("Episodes ended.", is_counter=True),
    "steps_per_second": Family("Transitions trained on each second, over the last five records."),
    "return_mean": Family("Mean weighted return of the last 100 episodes."),
    "return_best": Family(
        "The best policy's score: a full return_mean, a rating, an eval_return or -held_out_loss."
    ),
    "episode_info": Family("For each number in info, its mean at the ends of the last 100 episodes.", "key"),
    "eval_return": Family("Mean return of the latest greedy evaluation."),
    "eval_return_std": Family("The standard deviation of its episodes' returns."),
    "eval_episode_info": Family("Its episode_info.", "key"),
    "eval_env_steps": Family("The steps that its weights had been trained on."),
    "return_component": Family(
        "Mean return of the last 100 episodes, for each reward component.", "component"
    ),
    "episode_cost": Family("Each limited cost's mean sum in the last 100 episodes.", "cost"),
    "eval_episode_cost": Family("The same in the latest evaluation.", "cost"),
    "cost_limit": Family("Its limit.", "cost"),
    "cost_multiplier": Family("Its Lagrange multiplier: the reward that one unit of it is charged.", "cost"),
    "return_by_agent": Family("Each agent's mean return in the last 100 games.", "agent"),
    "rating": Family("Under self-play, the Elo rating, on which a random player has 0."),
    "win_rate": Family("The share of recent games won, against the pool and against random.", "against"),
    "loss_rate": Family("The share of them lost. The rest were draws.", "against"),
    "by_policy": Family("In a game, each policy's return and the metrics of its updates.", "policy metric"),
    "episode_length": Family("Mean length of the last 100 episodes."),
    "loss": Family("Each term of the loss, as weighted in the sum; value/HEAD for each head.", "term"),
    "held_out_loss": Family(
        "Offline with no environment, the policy's loss on episodes that it never trains on."
    ),
    "entropy": Family("The policy's entropy, in nats."),
    "kl": Family("Estimated KL divergence of the policy from the one that the update began with."),
    "clipped_fraction": Family("The share of steps whose probability ratio is outside PPO's range."),
    "gradient_steps": Family("Those of an update, where target_kl may cut it short."),
    "behaviour_gap": Family("Mean |log π/μ| between learner and actor before an update; 0 at lag 0."),
    "explained_variance": Family("The share of the returns' variance that a value head explains.", "head"),
    "q_value": Family("The mean value of the replayed actions."),
    "td_error": Family("The mean size of their errors."),
    "temperature": Family("SAC's weight of entropy, in the critics' unit of value."),
    "replay_steps": Family("Transitions in replay."),
    "epsilon": Family("Exploration in the environment that explores most."),
    "gradient_norm": Family("The gradient's norm before clipping."),
    "statistic": Family("Each other statistic that your own algorithm or a callback reports.", "name"),
    "learning_rate": Family("The learning rate, after its schedule."),
    "policy_lag": Family("Mean updates between the weights that acted and those that learned."),
    "lag_limit": Family("The lag of a lockstep run, or the bound on it in an async one."),
    "weights_version": Family("The version of the newest weights."),
    "live_actors": Family("Actors that are running."),
    "target_actors": Family("Actors that were asked for."),
    "restarts": Family("Workers replaced after a fault: actor, aggregator, server or learner.", "role", True),
    "run_seconds": Family("The time that the run has taken, over all its resumes.", is_counter=True),
    "seconds": Family("Time spent in each phase, summed over the actors or by the learner.", "phase", True),
    "bad_steps": Family("Steps left out for a NaN or infinite observation or reward.", is_counter=True),
    "outlier_rewards": Family(
        "Rewards limited for training, since none as large had been common.", is_counter=True
    ),
    "dropped_steps": Family("Steps left out for being older than the bound on lag.", is_counter=True),
    "skipped_updates": Family("Updates left out for not being finite.", is_counter=True),
    "checkpoint_age_seconds": Family("Time since the last checkpoint."),
    "checkpoint_interval_seconds": Family("The time planned between checkpoints."),
}
# The algorithms report these. Every other key is the run's own, which an algorithm's statistic cannot take.
_STATISTICS = {
    "entropy",
    "kl",
    "clipped_fraction",
    "behaviour_gap",
    "explained_variance",
    "q_value",
    "td_error",
    "temperature",
}
RUN_METRICS = frozenset({"time_s", "eval_returns", *FAMILIES} - _STATISTICS)


def flattened(record: dict[str, Any]) -> dict[str, float]:
    """A record's numbers, with those under a label named as in loss/policy."""
    labelled = {
        f"{key}/{label}": entry
        for key, value in record.items()
        if isinstance(value, dict)
        for label, entry in flattened(value).items()
    }
    return {key: value for key, value in record.items() if isinstance(value, int | float)} | labelled
