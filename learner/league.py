"""Self-play's pool of past policies, and the present one's rating against them."""

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from greenroom.core.config import Config
from greenroom.core.messages import Weights
from greenroom.core.rollout import RANDOM_RIVAL
from greenroom.learner.checkpoints import Checkpoint

POINTS_FOR_EACH_LOGIT = 400 / math.log(10)  # Elo's scale
# The rating is that of the games since the pool's last two additions, but of no fewer or more than these.
FEWEST_GAMES, MOST_GAMES = 100, 10_000
GAME = np.dtype(
    [("steps", int), ("version", int), ("rival", int), ("rival_rating", float), ("margin", float)]
)


class Member(NamedTuple):
    version: int
    rating: float
    vector: np.ndarray


class League:
    def __init__(self, config: Config, checkpoint: Checkpoint | None) -> None:
        saved = (checkpoint.progress.get("league") if checkpoint else None) or {}
        vectors = checkpoint.policies["pool"] if checkpoint and saved else ()
        entries = zip(saved.get("pool", ()), vectors, strict=True)
        members = (Member(version, rating, vector) for (version, rating), vector in entries)
        self._pool = collections.deque(members, config.pool_size)
        # A long game may outlast its rival's place in the pool, and then does not count.
        self._ratings = {RANDOM_RIVAL: 0.0} | {member.version: member.rating for member in self._pool}
        self._period, self._added_at = config.pool_steps, saved.get("added_at", 0)
        self._largest_margin, self.rating = saved.get("largest_margin", 0.0), saved.get("rating")
        self._games = np.zeros(0, GAME)

    @property
    def rated_version(self) -> float | None:
        """That of the weights which played the middle one of the rated games, once there are enough."""
        return float(np.median(self._games["version"])) if len(self._games) >= FEWEST_GAMES else None

    def rival(self, version: int) -> Weights | None:
        """The members take turns, so that each version of the weights travels with only one of them."""
        if not self._pool:
            return None
        member = self._pool[version % len(self._pool)]
        return Weights(member.version, member.vector)

    def add_games(self, rivals: np.ndarray, margins: np.ndarray, version: int, env_steps: int) -> None:
        rows = [
            (env_steps, version, rival, self._ratings[rival], margin)
            for rival, margin in zip(rivals.tolist(), margins.tolist(), strict=True)
            if rival in self._ratings
        ]
        if rows:
            games = np.concatenate([self._games, np.array(rows, GAME)])
            recent = int(np.sum(games["steps"] > env_steps - 2 * self._period))
            self._games = games[-min(max(recent, FEWEST_GAMES), MOST_GAMES) :]
            self._largest_margin = max(self._largest_margin, float(np.abs(self._games["margin"]).max()))

    def rate(self) -> None:
        """Finds the rating that expects the scores so far. The largest margin is a whole win."""
        if self.rating is not None and len(self._games) < FEWEST_GAMES:
            return
        # One draw with a random player keeps it finite.
        score = np.sum(0.5 + 0.5 * self._games["margin"] / (self._largest_margin or 1)) + 0.5
        rivals, counts = np.unique(np.append(self._games["rival_rating"], 0), return_counts=True)
        rivals = rivals / POINTS_FOR_EACH_LOGIT
        candidates = np.linspace(rivals[0] - 10, rivals[-1] + 10, 1001)
        expected = (0.5 + 0.5 * np.tanh((candidates[:, None] - rivals) / 2)) @ counts
        self.rating = float(np.interp(score, expected, candidates)) * POINTS_FOR_EACH_LOGIT

    def note_weights(self, weights: Weights, env_steps: int) -> None:
        if env_steps >= self._added_at + self._period and weights.version not in self._ratings:
            if len(self._pool) == self._pool.maxlen:
                del self._ratings[self._pool[0].version]
            self._added_at, self._ratings[weights.version] = env_steps, self.rating or 0.0
            self._pool.append(Member(weights.version, self._ratings[weights.version], weights.vector))

    def metrics(self) -> dict[str, Any]:
        is_random, margins = self._games["rival"] == RANDOM_RIVAL, self._games["margin"]
        groups = {"pool": margins[~is_random], "random": margins[is_random]}
        return {
            name: {against: float(np.mean(sign * some > 0)) for against, some in groups.items() if len(some)}
            for name, sign in (("win_rate", 1), ("loss_rate", -1))
        } | {"rating": self.rating}

    def arrays(self) -> dict[str, np.ndarray]:
        return {"pool": np.array([member.vector for member in self._pool], np.float32)}

    def to_json(self) -> dict[str, Any]:
        return {
            "pool": [member[:2] for member in self._pool],
            "added_at": self._added_at,
            "largest_margin": self._largest_margin,
            "rating": self.rating,
        }
