"""What a central critic sees of each game: its state, or else the observations of all who are in it."""

import numpy as np

from greenroom.actors.rollouts.turns import Turns
from greenroom.core import spaces
from greenroom.core.errors import UsageError
from greenroom.core.games import GameSpec
from greenroom.core.spec import Spec


class Overview:
    def __init__(self, spec: GameSpec, games: int) -> None:
        self._spec = spec
        leaves = [] if spec.state_space is None else list(spaces.leaves(spec.state_space))
        self._blanks = [leaf.start if leaf.is_categorical else 0 for leaf in leaves]
        self.arrays = tuple(np.zeros((games, *leaf.shape), leaf.dtype) for leaf in leaves)
        self._reader = Spec(spec.state_space, spec.action_space) if spec.state_space is not None else spec
        kinds = [agent.kind for agent in spec.roster]
        self._offsets = [kinds[:index].count(kind) for index, kind in enumerate(kinds)]

    def update(self, turns: Turns, starting: np.ndarray) -> None:
        for array, blank in zip(self.arrays, self._blanks, strict=True):
            array[starting] = blank
        if turns.states:
            try:
                states = self._reader.flatten_observations(list(turns.states.values()))
            except UsageError as error:
                raise UsageError(f"The game's state() must fit its state_space. {error}") from None
            for array, state in zip(self.arrays, states, strict=True):
                array[list(turns.states)] = state
        elif self.arrays and not self._spec.has_state:
            self._gather(turns)

    def _gather(self, turns: Turns) -> None:
        shown = zip(turns.games.tolist(), turns.agents.tolist(), turns.observations, strict=True)
        views = [
            (*view[:2], None) if is_out else view
            for view, is_out in zip(shown, turns.terminated, strict=True)
        ]
        stores = iter(self.arrays)
        for number, kind in enumerate(self._spec.kinds):
            own = [view for view in (*views, *turns.views) if self._spec.roster[view[1]].kind == number]
            games, offsets = [view[0] for view in own], [self._offsets[view[1]] for view in own]
            rows = [row for row, view in enumerate(own) if view[2] is not None]
            states = kind.flatten_observations([own[row][2] for row in rows]) if rows else ()
            for index, (leaf, store) in enumerate(zip(kind.given, stores, strict=False)):
                values = np.zeros((len(own), *leaf.shape), leaf.dtype) + (
                    leaf.start if leaf.is_categorical else 0
                )
                if rows:
                    values[rows] = states[index]
                store.reshape(len(store), -1, *leaf.shape)[games, offsets] = values
