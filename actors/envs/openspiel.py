"""OpenSpiel's games. An observation is what the player knows, as one flat array, and `info` has the mask."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from greenroom.actors.envs.pettingzoo import Game, Turn
from greenroom.core.errors import UsageError, suggest


def load(name: str, /, **parameters: Any) -> Any:
    import pyspiel

    if (stem := name.partition("(")[0]) not in (known := pyspiel.registered_names()):
        raise UsageError(f"OpenSpiel has no game {stem!r}.{suggest(stem, known)}")
    try:
        return pyspiel.load_game(name, parameters) if parameters else pyspiel.load_game(name)
    except pyspiel.SpielError as error:
        raise UsageError(f"OpenSpiel cannot make {name}: {error}") from None


class Spiel(Game):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        kind = env.get_type()
        is_hidden = kind.information != kind.Information.PERFECT_INFORMATION
        # Where nothing is hidden, the position says all that matters, and is smaller than the history.
        recalls = kind.provides_information_state_tensor and (
            is_hidden or not kind.provides_observation_tensor
        )
        if not (recalls or kind.provides_observation_tensor) or kind.dynamics == kind.Dynamics.MEAN_FIELD:
            raise UsageError(f"{kind.short_name} has no players who observe it as arrays.")
        self._tensor = "information_state_tensor" if recalls else "observation_tensor"
        self._players = {f"player_{player}": player for player in range(env.num_players())}
        self._names, self._options = list(self._players), env.num_distinct_actions()
        self._random = np.random.default_rng(0)

    @property
    def unwrapped(self) -> Any:
        return self  # OpenSpiel's game holds no state, so copies may share it.

    @property
    def agents(self) -> Sequence[Hashable]:
        return self._names

    def spaces(self, agent: Hashable) -> tuple[Space, Space]:
        return Box(-np.inf, np.inf, (getattr(self.env, f"{self._tensor}_size")(),)), Discrete(self._options)

    def reset(self, seed: int | None) -> list[Turn]:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self._state, self._told = self.env.new_initial_state(), [0.0] * len(self._names)
        return self._turns()

    def step(self, actions: dict[Hashable, Any]) -> list[Turn]:
        if self._state.is_simultaneous_node():
            self._state.apply_actions([actions.get(name, -1) for name in self._names])
        else:
            self._state.apply_action(*actions.values())
        return self._turns()

    def views(self) -> Mapping[Hashable, Any]:
        players = () if self._state.is_terminal() else self._players.items()
        return {name: self._observe(player) for name, player in players if player not in self._movers}

    def unsettled(self, agent: Hashable) -> Any:
        player = self._players[str(agent)]
        return self._state.player_return(player) - self._told[player]

    def _turns(self) -> list[Turn]:
        state = self._state
        while state.is_chance_node():
            outcomes, left = state.chance_outcomes(), self._random.random()
            state.apply_action(
                next((one for one, chance in outcomes if (left := left - chance) < 0), outcomes[-1][0])
            )
        is_over, everyone = state.is_terminal(), range(len(self._names))
        if is_over:
            self._movers = list(everyone)
        elif state.is_simultaneous_node():
            self._movers = [player for player in everyone if state.legal_actions(player)]
        else:
            self._movers = [state.current_player()]
        returns, turns = state.returns(), list[Turn]()
        for player in self._movers:
            reward, self._told[player] = returns[player] - self._told[player], returns[player]
            if is_over:  # A terminal observation is never learned from.
                turns.append((self._names[player], None, reward, True, False, None))
                continue
            legal = np.zeros(self._options, bool)
            legal[state.legal_actions(player)] = True
            turns.append(
                (self._names[player], self._observe(player), reward, False, False, {"action_mask": legal})
            )
        return turns

    def _observe(self, player: int) -> np.ndarray:
        return np.array(getattr(self._state, self._tensor)(player), np.float32)
