import queue
import runpy
from pathlib import Path

import games
import grpc
import numpy as np
import pytest
from running import training

from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import decode, encode
from greenroom.protos.greenroom_pb2_grpc import GamesStub, PolicyStub, SimulatorsStub
from greenroom.serving import serving

CLIENTS = Path(__file__).parents[3] / "examples" / "clients"


def turn(indices=(0,), **flags):
    arrays = {name: encode(np.array([value])) for name, value in flags.items()}
    observations = {"observation": encode(np.zeros(len(indices), np.int32))}
    return pb.Turns(games=encode(np.int32(indices)), observations=observations, **arrays)


def refusal(stub, *turns):
    requests = queue.SimpleQueue()
    for step, one in enumerate(turns):
        requests.put(pb.PlayRequest(step=step, games=2, turns=one))
    with pytest.raises(grpc.RpcError) as error:
        list(stub.Play(iter(requests.get, None), timeout=60))
    return error.value.details()


def test_an_outside_game_trains_by_self_play_and_is_served_by_agent(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CLIENTS)
    play = runpy.run_path(CLIENTS / "game.py")["play"]
    spaces = ["--observation-space", "{type: Discrete, n: 5}", "--action-space", "{type: Discrete, n: 2}"]
    game = [
        "--agents",
        "{left, right}",
        "--policies",
        "{left: one, right: two}",
        "--self-play",
        "--central-critic",
    ]
    sizes = [
        "--steps",
        15_000,
        "--num-envs",
        16,
        "--unroll-length",
        8,
        "--hidden",
        16,
        "--learning-rate",
        3e-3,
    ]
    with training(tmp_path, "--serial", "--grpc-port", 0, *spaces, *game, *sizes) as run:
        address = run.endpoints()["simulators"]
        with grpc.insecure_channel(address) as channel:
            stub = GamesStub(channel)
            assert stub.Describe(pb.DescribeRequest()).agents == ["left", "right"]
            assert "has the agent 'up'" in refusal(stub, {"up": turn()})
            assert 'turns["left"]: games holds none of' in refusal(stub, {"left": turn([2])})
            assert "a game twice" in refusal(stub, {"left": turn([1, 1])})
            ended = {"right": turn(terminated=True)}
            assert "'left' has had no last turn" in refusal(stub, {"left": turn()}, ended)
            with pytest.raises(grpc.RpcError, match="use Games.Play"):
                next(SimulatorsStub(channel).Simulate(iter([pb.SimulateRequest()])))
        with pytest.raises(grpc.RpcError) as ending:
            for _ in play(address, [games.Ladder() for _ in range(24)]):
                pass
        assert ending.value.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        assert run.finish() == 0
        last = run.history()[-1]
    assert last["return_by_agent"] == pytest.approx({"left": -2, "right": 2}, abs=0.6) and last["rating"] > 0

    with serving(tmp_path) as address, grpc.insecure_channel(address) as channel:
        request = pb.ActRequest(observations={"observation": encode(np.int32([1, 3]))}, agent="right")
        assert decode(PolicyStub(channel).Act(request).actions["action"]).tolist() == [1, 1]
        with pytest.raises(grpc.RpcError, match="several agents"):
            PolicyStub(channel).Act(pb.ActRequest(observations=request.observations))
