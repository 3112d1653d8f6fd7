"""Cuts unrolls of any width, from clients that come and go, into the fragments that the learner asks for."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from greenroom.core.config import Config
from greenroom.core.rollout import Episodes, Fragment, Rollout, join

NO_GENERATION = -1  # The learner counts a fragment that answers no sample request as dropped.


class Unroll(NamedTuple):
    """The rollouts of any number of environments from one client."""

    rollouts: Sequence[Rollout]
    steps: np.ndarray  # [environments]
    version: int  # of the oldest weights that acted
    episodes: Episodes
    # Which stream made it, and how many before it. Without this it continues no other.
    place: tuple[int, int] | None = None


class Piece(NamedTuple):
    unroll: Unroll
    columns: np.ndarray  # Environments, each with the columns of all its agents.


class Pool:
    def __init__(self, config: Config, actor: int, deliver: Callable[[Fragment, int], None]) -> None:
        self._actor, self._deliver, self._lag = actor, deliver, config.lag_limit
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
        piece = Piece(unroll, np.flatnonzero(unroll.steps))
        if self._is_stale(piece):
            self._drop([piece])
            return False
        if len(piece.columns):
            if len(piece.columns) < len(unroll.steps):  # Or one column could keep thousands alive.
                kept = unroll._replace(rollouts=_cut(piece), steps=unroll.steps[piece.columns], place=None)
                piece = Piece(kept, np.arange(len(piece.columns)))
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
            [join(rollouts) for rollouts in zip(*map(_cut, pieces), strict=True)],
            pieces,
            tree.map_structure(_end_to_end, *(some._replace(infos=()) for some in episodes)),
        )

    def _drop(self, pieces: list[Piece]) -> None:
        """Only the steps travel, for the learner's count of those dropped."""
        if any(len(piece.columns) for piece in pieces):
            self._deliver(self._fragment((), pieces, _none_of(pieces[0].unroll.episodes)), NO_GENERATION)

    def _fragment(self, rollouts: Sequence[Rollout], pieces: list[Piece], episodes: Episodes) -> Fragment:
        steps = np.concatenate([unroll.steps[columns] for unroll, columns in pieces])
        version = min(piece.unroll.version for piece in pieces)
        return Fragment(
            rollouts, steps, self._actor, self._number, version, episodes, np.zeros_like(steps), {}
        )


def _cut(piece: Piece) -> Sequence[Rollout]:
    rollouts, width = piece.unroll.rollouts, len(piece.unroll.steps)
    if len(piece.columns) == width:
        return rollouts

    def cut(array: np.ndarray) -> np.ndarray:
        agents = array.shape[1] // width
        return array.take((piece.columns[:, None] * agents + np.arange(agents)).ravel(), axis=1)

    return tree.map_structure(cut, rollouts)


def _end_to_end(*arrays: Any) -> np.ndarray | None:
    return None if arrays[0] is None else np.concatenate(arrays)


def _places(pieces: list[Piece], ahead: int) -> list[tuple] | None:
    places = []
    for unroll, columns in pieces:
        if unroll.place is None:
            return None
        places.append((unroll.place[0], unroll.place[1] + ahead, columns.tolist()))
    return places


def _none_of(episodes: Episodes) -> Episodes:
    return tree.map_structure(lambda array: None if array is None else array[:0], episodes._replace(infos=()))
