"""Measures the gRPC gateway: steps/s trained, and the latency of a step, for 1, 8 and 64 clients.

One PPO run on a private Ray learns CartPole from 64 environments, which the clients share among them. Each
client has its own connection; all run in this process. With --rllib PYTHON, where that interpreter has
ray[rllib] and torch, RLlib then trains on the same workload with no network in the way.
"""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grpc
import gymnasium
import numpy as np
from peers.measuring import read_result

from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import decode, encode
from greenroom.protos.greenroom_pb2_grpc import ControlStub, SimulatorsStub

WORKLOAD = {"num_envs": 64, "unroll_length": 32, "epochs": 1, "minibatches": 1}
SPACES = {"observation_space": "{type: Box, shape: [4]}", "action_space": "{type: Discrete, n: 2}"}
ENV = "CartPole-v1"
WARM_UP_SECONDS = 3.0


@contextlib.contextmanager
def training(extra: list[str]) -> Iterator[dict[str, str]]:
    """Yields the endpoints of a live run."""
    with tempfile.TemporaryDirectory() as folder:
        settings = WORKLOAD | SPACES | {"grpc_port": 0, "metrics_port": 0, "steps": 10**10, "run_dir": folder}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "greenroom", "train", "--no-dashboard", *flags, *extra]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            try:
                while not (endpoints := Path(folder, "endpoints.json")).exists():
                    if run.poll() is not None:
                        sys.exit("The run did not start.")
                    time.sleep(0.1)
                token = os.environ.get("GREENROOM_TOKEN") or Path(folder, "control-token").read_text()
                yield json.loads(endpoints.read_text()) | {"token": token}
            finally:
                run.terminate()


async def simulate(address: str, count: int, latencies: list[float]) -> None:
    envs = gymnasium.make_vec(ENV, count)
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        call = SimulatorsStub(channel).Simulate()
        request, (observations, _) = pb.SimulateRequest(), envs.reset()
        while True:
            encode(observations, request.observations["observation"])
            sent = time.perf_counter()
            await call.write(request)
            reply = await call.read()
            latencies.append(time.perf_counter() - sent)
            observations, rewards, terminated, truncated, _ = envs.step(decode(reply.actions["action"]))
            request = pb.SimulateRequest(step=request.step + 1)
            encode(rewards.astype(np.float32)[:, None], request.rewards)
            encode(terminated, request.terminated)
            encode(truncated, request.truncated)


async def measure(endpoints: dict[str, str], clients: int, seconds: float) -> tuple[float, float, np.ndarray]:
    """Steps/s trained, the share of steps dropped for their lag, and the latencies."""
    latencies: list[float] = []
    metadata = [("authorization", f"Bearer {endpoints['token']}")]
    count = WORKLOAD["num_envs"] // clients
    async with grpc.aio.insecure_channel(endpoints["control"]) as channel, asyncio.TaskGroup() as group:

        async def progress() -> np.ndarray:
            record = json.loads(
                (await ControlStub(channel).GetStatus(pb.GetStatusRequest(), metadata=metadata)).metrics_json
            )
            return np.array([record.get(name, 0) for name in ("time_s", "env_steps", "dropped_steps")])

        tasks = [
            group.create_task(simulate(endpoints["simulators"], count, latencies)) for _ in range(clients)
        ]
        while not (await progress())[1]:  # The first update compiles.
            await asyncio.sleep(0.2)
        await asyncio.sleep(WARM_UP_SECONDS)
        latencies.clear()
        before = await progress()
        await asyncio.sleep(seconds)
        elapsed, trained, dropped = await progress() - before
        for task in tasks:
            task.cancel()
    return trained / elapsed, dropped / (trained + dropped), np.array(latencies)


async def measure_all(endpoints: dict[str, str], counts: list[int], seconds: float) -> dict[int, float]:
    print("| Clients × environments | Steps/s trained | Dropped | p50 | p99 |\n|---|---|---|---|---|")
    rates = {}
    for clients in counts:
        rates[clients], dropped, latencies = await measure(endpoints, clients, seconds)
        p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
        shape = f"{clients} × {WORKLOAD['num_envs'] // clients}"
        print(
            f"| {shape} | {rates[clients]:,.0f} | {dropped:.0%} | {p50:.2f} ms | {p99:.2f} ms |", flush=True
        )
    return rates


def measure_rllib(python: str, seconds: float) -> float:
    workload = WORKLOAD | {"env": ENV, "hidden": [64, 64], "seconds": seconds}
    script = Path(__file__).parent / "peers" / "rllib.py"
    done = subprocess.run([python, script, "ppo", json.dumps(workload)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"RLlib failed:\n{done.stderr[-2000:]}")
    return read_result(done.stdout.splitlines())[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `greenroom train`.")
    parser.add_argument(
        "--clients", type=int, nargs="+", default=[1, 8, 64], choices=[2**n for n in range(7)]
    )
    parser.add_argument("--seconds", type=float, default=10.0, help="for each figure")
    parser.add_argument("--rllib", metavar="PYTHON")
    options, extra = parser.parse_known_args()
    with training(extra) as endpoints:
        rates = asyncio.run(measure_all(endpoints, options.clients, options.seconds))
    if options.rllib:
        rate, clients = measure_rllib(options.rllib, options.seconds), options.clients[0]
        print(f"\nRLlib trains {rate:,.0f} steps/s; the first row is {rates[clients] / rate:.1f} times that.")


if __name__ == "__main__":
    main()
