"""Cuts unrolls of any width, from clients that come and go, into the fragments that the learner asks for."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tree

from greenroom.core.config import Config
from greenroom.core.rollout import Episodes, Fragment, Rollout, join

NO_GENERATION = -1  # The learner counts a fragment that answers no sample request as dropped.


class Unroll(NamedTuple):
    """A rollout of any width from one client."""

    rollout: Rollout
    version: int  # of the oldest weights that acted
    episodes: Episodes
    # Which stream made it, and how many before it. Without this it continues no other.
    place: tuple[int, int] | None = None


class Piece(NamedTuple):
    unroll: Unroll
    columns: np.ndarray


class Pool:
    def __init__(self, config: Config, actor: int, deliver: Callable[[Fragment, int], None]) -> None:
        self._actor, self._deliver, self._lag = actor, deliver, config.lag
        self._width = config.num_envs // max(config.actors, 1)
        self._waiting: collections.deque[Piece] = collections.deque()
        self._columns = 0  # In all that waits.
        self._episodes: list[Episodes] = []
        self._generation, self._requests, self._at_learner = NO_GENERATION, 0, 0
        self._number = 0
        self._continuation: list[tuple] | None = None  # The pieces that would go on from the last fragment.
        self.version = 0

    @property
    def has_room(self) -> bool:
        """Whether an unroll begun now could be trained on."""
        return self._columns < self._width and self._at_learner <= self._lag

    def order(self, generation: int) -> None:
        if generation != self._generation:  # The learner has given up the earlier sample requests.
            self._generation, self._requests, self._at_learner = generation, 0, 0
        self._requests += 1
        self._at_learner = max(self._at_learner - 1, 0)
        self._answer_requests()

    def add(self, unroll: Unroll) -> bool:
        """Returns whether it is fresh enough. Its episodes count either way, or long ones would be missed."""
        if len(unroll.episodes.lengths):
            self._episodes.append(unroll.episodes)
        piece = Piece(unroll, np.flatnonzero(unroll.rollout.weights.any(axis=0)))
        if self._is_stale(piece):
            self._drop([piece])
            return False
        if len(piece.columns):
            if (
                len(piece.columns) < unroll.rollout.weights.shape[1]
            ):  # Or one column could keep thousands alive.
                piece = Piece(unroll._replace(rollout=_cut(piece), place=None), np.arange(len(piece.columns)))
            self._waiting.append(piece)
            self._columns += len(piece.columns)
            self._answer_requests()
        return True

    def _is_stale(self, piece: Piece, updates_ahead: int = 0) -> bool:
        return self.version + updates_ahead - piece.unroll.version > self._lag

    def _answer_requests(self) -> None:
        while self._requests and self._columns >= self._width:
            # A fragment is as old as its oldest column, so one slow client could spoil the others' steps.
            if stale := [piece for piece in self._waiting if self._is_stale(piece, self._at_learner)]:
                self._drop(stale)
                self._columns -= sum(len(piece.columns) for piece in stale)
                self._waiting = collections.deque(
                    piece for piece in self._waiting if not self._is_stale(piece, self._at_learner)
                )
                continue
            self._requests -= 1
            self._at_learner += 1
            self._deliver(self._take_fragment(), self._generation)

    def _take_fragment(self) -> Fragment:
        pieces, missing = [], self._width
        while missing:
            unroll, columns = self._waiting.popleft()
            if len(columns) > missing:
                self._waiting.appendleft(Piece(unroll, columns[missing:]))
            pieces.append(Piece(unroll, columns[:missing]))
            missing -= len(pieces[-1].columns)
        self._columns -= self._width
        pieces.sort(key=lambda piece: piece.unroll.place or ())

        # Replay takes consecutive numbers to mean that each column goes on where it left off.
        places = _places(pieces, ahead=0)
        self._number += 1 if places and places == self._continuation else 2
        self._continuation = _places(pieces, ahead=1)
        episodes, self._episodes = self._episodes or [_none_of(pieces[0].unroll.episodes)], []
        return self._fragment(
            join([_cut(piece) for piece in pieces]),
            min(piece.unroll.version for piece in pieces),
            Episodes._make([*map(np.concatenate, zip(*(some[:3] for some in episodes), strict=True)), ()]),
        )

    def _drop(self, pieces: list[Piece]) -> None:
        """Only the weights travel, for the learner's count of dropped steps."""
        weights = np.concatenate([unroll.rollout.weights[:, columns] for unroll, columns in pieces], axis=1)
        if weights.size:
            first = pieces[0].unroll
            emptied = Rollout((), (), None, None, weights, None, None, None)
            self._deliver(self._fragment(emptied, first.version, _none_of(first.episodes)), NO_GENERATION)

    def _fragment(self, rollout: Rollout, version: int, episodes: Episodes) -> Fragment:
        return Fragment(rollout, self._actor, self._number, version, episodes, np.zeros(self._width, int), {})


def _cut(piece: Piece) -> Rollout:
    rollout = piece.unroll.rollout
    if len(piece.columns) == rollout.weights.shape[1]:
        return rollout
    return tree.map_structure(lambda array: array.take(piece.columns, axis=1), rollout)


def _places(pieces: list[Piece], ahead: int) -> list[tuple] | None:
    places = []
    for unroll, columns in pieces:
        if unroll.place is None:
            return None
        places.append((unroll.place[0], unroll.place[1] + ahead, columns.tolist()))
    return places


def _none_of(episodes: Episodes) -> Episodes:
    return Episodes(episodes.returns[:0], episodes.lengths[:0], episodes.columns[:0])
