"""Lets a run play copies of a turn-based PettingZoo game: game.py HOST:PORT MODULE:FUNCTION [COPIES]

Each agent has one array for its action. A parallel game only differs in that several agents move at once.
"""

import collections
import itertools
import pkgutil
import queue
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
from arrays import METADATA, connect, pack, pb, pick, unpack

from greenroom.protos.greenroom_pb2_grpc import GamesStub


def play(address: str, games: Sequence[Any]) -> Iterator[None]:
    """Yields after each move in all the games."""
    run, requests = GamesStub(connect(address)), queue.SimpleQueue()
    parts = {
        agent: run.Describe(
            pb.DescribeRequest(agent=agent), metadata=METADATA, wait_for_ready=True
        ).observations
        for agent in games[0].possible_agents
    }
    replies, playing = run.Play(iter(requests.get, None), metadata=METADATA), set()
    for step in itertools.count():
        turns = collections.defaultdict(list)
        for index, game in enumerate(games):
            if index not in playing:
                game.reset()
            for agent in game.agent_iter():  # Those who have left, and then the one to move.
                observation, reward, terminated, truncated, _ = game.last()
                turns[agent].append((index, observation, [reward], terminated, truncated))
                if not (terminated or truncated):
                    break
                game.step(None)
        packed = {agent: message(rows, parts[agent]) for agent, rows in turns.items()}
        requests.put(pb.PlayRequest(step=step, games=len(games), turns=packed))
        playing = set()
        for moves in next(replies).moves.values():
            for index, action in zip(unpack(moves.games), unpack(moves.actions["action"]), strict=True):
                games[index].step(action)
                playing.add(index)
        yield


def message(rows: Sequence[tuple], parts: Sequence[pb.Part]) -> pb.Turns:
    games, observations, rewards, terminated, truncated = zip(*rows, strict=True)
    return pb.Turns(
        games=pack(games, "int32"),
        observations={
            part.name: pack([pick(one, part.name) for one in observations], part.dtype) for part in parts
        },
        rewards=pack(rewards, "float32"),
        terminated=pack(terminated, "bool"),
        truncated=pack(truncated, "bool"),
    )


if __name__ == "__main__":
    address, name, copies = [*sys.argv[1:], "1"][:3]
    try:
        for _ in play(address, [pkgutil.resolve_name(name)() for _ in range(int(copies))]):
            pass
    except grpc.RpcError as error:
        sys.exit(0 if error.code() == grpc.StatusCode.UNAVAILABLE else error.details())  # The run is over.
