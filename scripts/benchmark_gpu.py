"""Times PPO's update of the Nature CNN and every other algorithm's, beside the same update in PyTorch.

tensorflow          times Greenroom's update where TensorFlow has the GPU
save FOLDER         writes that update, and every algorithm's, for a GPU host that has JAX but no TensorFlow
measure FOLDER      on that host: checks each against the CPU's result, and times it
torch               times PyTorch, eager and compiled
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import stablehlo

UNROLL, ENVS, EPOCHS, MINIBATCHES = 32, 256, 4, 2
SAMPLES = UNROLL * ENVS * EPOCHS
PONG = {
    "env": "ALE/Pong-v5",
    "num_envs": ENVS,
    "unroll_length": UNROLL,
    "epochs": EPOCHS,
    "minibatches": MINIBATCHES,
    "precision": "float32",
}
LARGE = ("pong-bfloat16", "pong-float32")
CASES: dict[str, dict[str, Any]] = {
    "pong-bfloat16": PONG | {"precision": "bfloat16"},
    "pong-float32": PONG,
    "pong-small": PONG | {"num_envs": 16, "epochs": 1},  # A CPU needs minutes to check the others.
    **{
        algo: {"env": "CartPole-v1", "algo": algo}
        for algo in ("ppo", "appo", "a2c", "impala", "dqn", "retrace")
    },
    "ppo-lstm": {"env": "CartPole-v1", "memory": "lstm"},
    "ppo-target-kl": {"env": "CartPole-v1", "target_kl": 0.02},
    **{algo: {"env": "HalfCheetah-v5", "algo": algo} for algo in ("sac", "ddpg")},
    "sac-512": {"env": "HalfCheetah-v5", "algo": "sac", "hidden": [512, 512]},
}


def seconds_per_call(call: Callable[[], Any], wait: Callable[[], Any] = lambda: None) -> float:
    def timed() -> float:
        began = time.perf_counter()
        for _ in range(5):
            call()
        wait()
        return (time.perf_counter() - began) / 5

    return statistics.median([timed() for _ in range(6)][1:])


def product_update(settings: dict[str, Any]) -> tuple[Any, Any, list[Any]]:
    """A learner, its update as XLA gets it on a GPU, and that function's arguments from real play."""
    import tensorflow as tf

    from greenroom.actors.actor import Actor
    from greenroom.core.messages import Weights
    from greenroom.core.rollout import join
    from greenroom.learner.export.graphs import Graphs
    from greenroom.learner.learner import Learner
    from greenroom.run import jobs

    job = jobs.new(settings | {"actors": 1})
    learner, config = Learner(job.spec, job.config), job.config
    actor = Actor(job.recipe, config.model_copy(update={"num_envs": 16}), 0)
    actor.load([Graphs(learner.algorithm, learner.layout).export()["act"]])
    width = learner.batching.items if config.replay_size else config.num_envs
    rollouts = [
        actor.collect(Weights(0, learner.vector, 1.0)).rollout for _ in range(min(-(-width // 16), 4))
    ]
    batch = join([rollouts[index % len(rollouts)] for index in range(-(-width // 16))])
    batch = tf.nest.map_structure(lambda array: array[:, :width], batch)
    arguments, run = learner.traceable(
        batch, 0, 0, np.ones(width, np.float32) if config.replay_size else None
    )
    return learner, tf.function(run, jit_compile=True, autograph=False), [*learner.variables, *arguments]


def time_tensorflow() -> None:
    for name in LARGE:
        learner, update, arguments = product_update(CASES[name])
        seconds = seconds_per_call(lambda: update(*arguments).numpy())  # noqa: B023
        print(f"{name} on {learner.describe_device()}: {SAMPLES / seconds:,.0f} samples/s")


def save(folder: Path, names: list[str]) -> None:
    import tensorflow as tf

    for name in names:
        with mock.patch("greenroom.learner.devices.gains_from_bfloat16", return_value=True):
            learner, update, arguments = product_update(CASES[name])
        count = len(learner.variables)
        with mock.patch("greenroom.losses.arguments._cpu_only", return_value=False):
            stablehlo.save(update, arguments[:count], arguments[count:], folder / name)
            if name in LARGE:
                continue
            # The result to match is from the CPU, which convolves without XLA.
            on_cpu = tf.function(
                update.python_function, jit_compile=not name.startswith("pong"), autograph=False
            )
            np.save(folder / name / "expected.npy", after := on_cpu(*arguments).numpy())
        trained = len(learner.vector) - sum(
            np.prod(variable.shape, dtype=int) for variable in learner.layout.untrained
        )
        change = np.linalg.norm(after[:trained] - learner.vector[:trained])
        (folder / name / "change.json").write_text(json.dumps(float(change)))


def measure(folder: Path, names: list[str]) -> None:
    for case in (folder / name for name in names):
        result = stablehlo.measure(case)
        if "error" in result:  # The weights are large beside one update's change, which is what must match.
            result["error_over_change"] = result.pop("error") / json.loads((case / "change.json").read_text())
        print(case.name, json.dumps(result), flush=True)


def time_torch() -> None:
    """The same work: stack frames, value them, take λ-returns, and make clipped Adam steps on minibatches."""
    import torch
    from torch import nn

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    torch.set_default_device("cuda")
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    layers = [part for layer in convolutions for part in (layer, nn.ReLU())]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 7))
    network = network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), 2.5e-4, eps=1e-5, fused=True)
    frames = torch.randint(256, (UNROLL + 4, ENVS, 84, 84), dtype=torch.uint8)
    actions, rewards = torch.randint(6, (UNROLL * ENVS, 1)), torch.randn(UNROLL, ENVS)

    def forward(stacks: Any, is_rough: bool) -> tuple[Any, Any]:
        with torch.autocast("cuda", torch.bfloat16, is_rough):
            pixels = stacks.contiguous(memory_format=torch.channels_last).to(
                torch.bfloat16 if is_rough else torch.float32
            )
            outputs = network(pixels / 255).float()
        return outputs[:, :6].log_softmax(-1), outputs[:, 6]

    @torch.no_grad()
    def prepare(is_rough: bool) -> tuple[Any, ...]:
        stacks = torch.stack([frames[i : i + UNROLL + 1] for i in range(4)], 2).flatten(0, 1)
        log_probs, values = forward(stacks, is_rough)
        values = values.view(-1, ENVS)
        advantages = list(rewards + 0.99 * values[1:] - values[:-1])
        for t in reversed(range(UNROLL - 1)):
            advantages[t] = advantages[t] + 0.99 * 0.95 * advantages[t + 1]
        flat = torch.cat(advantages)
        returns = flat + values[:-1].flatten()
        return (
            stacks,
            log_probs[: len(flat)].gather(1, actions)[:, 0],
            (flat - flat.mean()) / flat.std(),
            returns,
        )

    def loss(picks: Any, stacks: Any, before: Any, advantages: Any, returns: Any, is_rough: bool) -> Any:
        log_probs, values = forward(stacks[picks], is_rough)
        ratios = (log_probs.gather(1, actions[picks])[:, 0] - before[picks]).exp()
        gain = torch.minimum(ratios * advantages[picks], ratios.clamp(0.9, 1.1) * advantages[picks])
        entropy = -(log_probs.exp() * log_probs).sum(-1)
        return (0.25 * (values - returns[picks]) ** 2 - gain - 0.01 * entropy).mean()

    def update(prepare: Any, loss: Any, is_rough: bool) -> None:
        batch = prepare(is_rough)
        for _ in range(EPOCHS):
            for picks in torch.randperm(UNROLL * ENVS).chunk(MINIBATCHES):
                optimiser.zero_grad()
                loss(picks, *batch, is_rough).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 0.5)
                optimiser.step()

    for mode, functions in (
        ("eager", (prepare, loss)),
        ("compiled", (torch.compile(prepare), torch.compile(loss))),
    ):
        for precision in ("bfloat16", "float32"):
            arguments = (*functions, precision == "bfloat16")
            seconds = seconds_per_call(lambda: update(*arguments), torch.cuda.synchronize)  # noqa: B023
            print(
                f"PyTorch {mode} {precision}: {1e3 * seconds:.1f} ms, {SAMPLES / seconds:,.0f} samples/s",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["tensorflow", "save", "measure", "torch"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("runs/stablehlo"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    steps = {
        "save": lambda: save(options.folder, options.cases),
        "measure": lambda: measure(options.folder, options.cases),
    }
    (steps | {"tensorflow": time_tensorflow, "torch": time_torch})[options.step]()
