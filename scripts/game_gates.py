"""Trains each game from its flags alone, scores it, and prints the table for docs/several-agents.md."""

import functools
from collections.abc import Iterator
from pathlib import Path

import measured_gates
import numpy as np
import pyspiel
from measured_gates import Gate, Scores
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability as spiel_measure

import greenroom

GAMES = 1000
# A listener that hears nothing does best at the landmarks' centre. Put there at once, it would earn this.
DEAF_BOUND = -25 * 4 / 9


def team_return(folder: Path) -> Scores:
    return {"return": greenroom.evaluate(folder, episodes=500)["return_mean"]}


def exploitability(name: str, folder: Path) -> Scores:
    game = pyspiel.load_game(name)
    policies = [greenroom.load_policy(folder, agent=f"player_{player}") for player in range(2)]
    table = spiel_policy.TabularPolicy(game)
    for row, state in zip(table.action_probability_array, table.states, strict=True):
        policy = policies[state.current_player()]
        row[:] = policy.probabilities(state.information_state_tensor(), state.legal_actions_mask())
    return {"exploitability": spiel_measure.exploitability(game, table)}


def board_of(state: pyspiel.State) -> dict[str, np.ndarray]:
    """A position of OpenSpiel's, which can be searched, as PettingZoo shows it to the player who moves."""
    letters = np.array([list(row) for row in str(state).split()])
    own, other = "xo" if state.current_player() == 0 else "ox"
    planes = np.stack([letters == own, letters == other], axis=-1).astype(np.int8)
    return {"observation": planes, "action_mask": np.int8(state.legal_actions_mask())}


def lost_lines(folder: Path) -> Scores:
    """Tries every line of play against each of the two players."""

    def returns(state: pyspiel.State, player: int) -> Iterator[float]:
        if state.is_terminal():
            yield state.player_return(player)
            return
        is_own = state.current_player() == player
        for action in [policies[player].act(board_of(state))] if is_own else state.legal_actions():
            yield from returns(state.child(action), player)

    policies = [greenroom.load_policy(folder, agent=agent) for agent in ("player_1", "player_2")]
    start = pyspiel.load_game("tic_tac_toe").new_initial_state()
    return {"lost lines": sum(result < 0 for player in range(2) for result in returns(start, player))}


def searched(state: pyspiel.State, depth: int, player: int) -> float:
    if state.is_terminal() or not depth:
        return state.player_return(player)
    values = [searched(state.child(action), depth - 1, player) for action in state.legal_actions()]
    return max(values) if state.current_player() == player else min(values)


def connect_four_wins(folder: Path) -> Scores:
    """It moves first in half of the games. The opponent draws among the moves that its search finds best."""
    policies = [greenroom.load_policy(folder, agent=f"player_{player}") for player in range(2)]
    game, random = pyspiel.load_game("connect_four"), np.random.default_rng(0)

    def wins(player: int, depth: int) -> bool:
        state = game.new_initial_state()
        while not state.is_terminal():
            if state.current_player() == player:
                state.apply_action(policies[player].act(board_of(state)))
                continue
            legal = np.array(state.legal_actions())
            values = np.array([depth and searched(state.child(one), depth - 1, 1 - player) for one in legal])
            state.apply_action(random.choice(legal[values == values.max()]))
        return state.player_return(player) > 0

    depths = {"wins against random": 0, "wins against a search two moves deep": 2}
    return {
        name: np.mean([wins(number % 2, depth) for number in range(GAMES)]) for name, depth in depths.items()
    }


GATES = {
    "simple_spread": Gate(
        "--env mpe2.simple_spread_v4:parallel_env --steps 2e6", team_return, {"return": ("at least", -11)}
    ),
    "speaker_listener": Gate(
        "--env mpe2.simple_speaker_listener_v4:parallel_env --steps 2e6",
        team_return,
        {"return": ("at least", DEAF_BOUND)},
    ),
    "tic-tac-toe": Gate(
        "--env pettingzoo.classic.tictactoe_v3:env --self-play", lost_lines, {"lost lines": ("at most", 0)}
    ),
    "Connect Four": Gate(
        "--env pettingzoo.classic.connect_four_v3:env --self-play",
        connect_four_wins,
        {
            "wins against random": ("at least", 0.99),
            "wins against a search two moves deep": ("at least", 0.5),
        },
    ),
    **{
        name: Gate(
            f"--env openspiel/{name} --self-play",
            functools.partial(exploitability, name),
            {"exploitability": ("at most", most)},
        )
        for name, most in (("kuhn_poker", 0.03), ("leduc_poker", 0.4))
    },
}


if __name__ == "__main__":
    measured_gates.main(GATES, __doc__, Path("runs/game-gates"))
