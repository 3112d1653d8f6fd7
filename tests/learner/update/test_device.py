"""What the learner does for a GPU, tried on a second logical CPU."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from rigs import Rig
from tensorflow.python.framework import constant_op

import greenroom
from greenroom.core.config import Config
from greenroom.core.spec import Spec
from greenroom.learner import devices, learner
from greenroom.learner.algorithms.ppo import PPO
from greenroom.learner.layers.convolutions import Convolution
from greenroom.learner.networks import dense
from greenroom.learner.tensorflow_setup import load_tensorflow


def test_placement_and_staging(tmp_path):
    # Logical devices can be made only before TensorFlow starts, so this file runs as a program.
    result = subprocess.run(
        [sys.executable, __file__, tmp_path], capture_output=True, text=True, env=_with_tests_importable()
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture
def bfloat16_is_faster(monkeypatch):
    monkeypatch.setattr(devices, "gains_from_bfloat16", lambda spec, device: True)


@pytest.mark.parametrize(
    ("shape", "has_instructions", "gains"),
    [((4, 84, 84), True, True), ((4, 84, 84), False, False), ((10, 10, 4), True, False), ((9,), True, False)],
)
def test_a_cpu_gains_from_bfloat16_only_for_pictures(monkeypatch, shape, has_instructions, gains):
    monkeypatch.setitem(devices.__cpu_features__, "AVX512BF16", has_instructions)
    spec = Spec(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    assert devices.gains_from_bfloat16(spec, "CPU") == gains


@pytest.mark.parametrize(
    ("padding", "settings", "expected"),
    [
        ("zeros", {}, "bfloat16"),
        ("zeros", {"precision": "float32"}, "float32"),
        ("zeros", {"algo": "dqn"}, "float32"),
        ("zeros", {"encoder": "mine:Encoder"}, "float32"),
        (None, {}, "float32"),
    ],
)
def test_by_default_bfloat16_is_for_ppo_on_atari_where_it_is_faster(monkeypatch, padding, settings, expected):
    spec = Spec(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2), stack_padding=padding)
    for has_instructions, precision in ((True, expected), (False, "float32")):
        monkeypatch.setitem(devices.__cpu_features__, "AVX512BF16", has_instructions)
        assert devices.precision(spec, Config(**settings), "CPU") == precision


def test_where_bfloat16_is_slower_the_update_is_in_float32_and_the_run_says_so():
    rigs = [Rig("CartPole-v1", precision=one, epochs=1, minibatches=1) for one in ("float32", "bfloat16")]
    rollout = rigs[0].collect().rollout
    assert rigs[0].update(rollout) == rigs[1].update(rollout)
    assert ["in float32" in rig.learner.describe_device() for rig in rigs] == [False, True]


@pytest.mark.parametrize(("env", "algo"), [("envs:Lamps-v0", "ppo"), ("envs:Reaching-v0", "ddpg")])
def test_bfloat16_learns_and_acts_in_float32(train, env, algo, bfloat16_is_faster):
    sizes = {"steps": 8000, "hidden": [32], "learning_rate": 0.003, "num_envs": 16, "discount": 0.5}
    sizes |= {"unroll_length": 16} if algo == "ppo" else {"replay_start": 500, "replay_ratio": 16}
    result = train(env, algo=algo, precision="bfloat16", **sizes)
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.6


def test_a_bfloat16_update_is_near_the_float32_one_but_not_it(bfloat16_is_faster):
    rigs = [
        Rig("CartPole-v1", precision=precision, epochs=1, minibatches=1)
        for precision in ("float32", "bfloat16")
    ]
    rollout = rigs[0].collect().rollout
    exact, rough = (rig.update(rollout)["gradient_norm"] for rig in rigs)
    assert exact != rough == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 0.02)])
@pytest.mark.parametrize("is_planar", [False, True])
def test_a_convolution_by_blocks_is_the_plain_one(dtype, tolerance, is_planar):
    images, layer = tf.random.stateless_uniform([2, 39, 42, 3], [0, 0]), Convolution(32, 8, 4, dtype=dtype)
    layer.is_planar = is_planar
    by_blocks = tf.cast(layer(images), tf.float32)
    plain = tf.nn.conv2d(images, layer.get_weights()[0], 4, "VALID")
    np.testing.assert_allclose(by_blocks, plain, atol=tolerance)


def test_xla_knows_the_length_of_every_forward_loop(monkeypatch):
    """Or a GPU would return to the host for each turn. TensorFlow hides that of a loop's gradient."""
    monkeypatch.setattr("greenroom.losses.arguments._cpu_only", lambda: False)
    rig = Rig("CartPole-v1", memory="lstm", epochs=3, minibatches=2)
    arguments, run = rig.learner.traceable(rig.collect().rollout, 0, 0, None)
    compiled = tf.function(run, jit_compile=True, autograph=False).experimental_get_compiler_ir
    program = compiled(*rig.learner.variables, *arguments)(stage="optimized_hlo")
    loops = [line for line in program.splitlines() if " while(" in line]
    assert any('"known_trip_count":{"n":"6"}' in loop for loop in loops)
    assert all("known_trip_count" in loop for loop in loops if "while_grad" not in loop)


def recurrent_encoder():
    return keras.Sequential([keras.layers.Reshape((2, 2)), keras.layers.Bidirectional(keras.layers.LSTM(4))])


def test_a_gpu_puts_no_cudnn_op_into_the_actors_graph(monkeypatch):
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    assert b"Cudnn" not in Rig("CartPole-v1", encoder=recurrent_encoder).graph.program


@pytest.mark.parametrize(("device", "visible"), [("cpu", []), ("auto", ["first"])])
def test_only_the_learners_own_gpu_is_started(monkeypatch, device, visible):
    calls = []
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *call: calls.append(call))
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda: calls.append("start"))
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: calls.append("exact"))
    load_tensorflow(Config(device=device, deterministic=True))
    assert calls == [(visible, "GPU"), "exact", "start"]


def _with_tests_importable():
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


def check_on_a_second_device(folder):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    common = {
        "serial": True,
        "metrics_port": 0,
        "actors": 2,
        "steps": 8000,
        "hidden": [16],
        "learning_rate": 0.01,
    }
    on_host = greenroom.train("envs:Matching-v0", run_dir=folder / "host", unroll_length=8, **common)

    devices.choose = lambda config: "CPU:1"
    update, stage = learner.Learner.update, learner.Learner.stage
    is_updating, staged_meanwhile = threading.Event(), threading.Event()

    def watched_update(self, rollout, *arguments):
        assert all(
            array.device.endswith("CPU:1") for array in (*rollout.states, *tf.nest.flatten(self._state))
        )
        is_updating.set()
        staged_meanwhile.wait(0.05)
        result = update(self, rollout, *arguments)
        is_updating.clear()
        assert self.program.update.function_def.attr["_XlaMustCompile"].b
        return result

    def watched_stage(self, rollout):
        if is_updating.wait(0.001):
            staged_meanwhile.set()
        return stage(self, rollout)

    def made_on_the_host(value, context, *arguments):
        """A tensor that is made on another device is copied under the GIL, which would stop the update."""
        is_large = (
            isinstance(value, np.ndarray)
            and value.ndim > 1
            and threading.current_thread().name != "MainThread"
        )
        if is_large and context.device_name.endswith("CPU:1"):
            under_the_gil.append(value.shape)
        return convert(value, context, *arguments)

    convert, under_the_gil = constant_op.convert_to_eager_tensor, []
    constant_op.convert_to_eager_tensor = made_on_the_host
    learner.Learner.update, learner.Learner.stage = watched_update, watched_stage
    staged = greenroom.train("envs:Matching-v0", run_dir=folder / "staged", unroll_length=8, **common)
    assert staged_meanwhile.is_set() and not under_the_gil
    np.testing.assert_array_equal(staged.policy.weights.vector, on_host.policy.weights.vector)

    staged_meanwhile.clear()
    replayed = greenroom.train("envs:Matching-v0", algo="dqn", run_dir=folder / "dqn", discount=0.5, **common)
    assert staged_meanwhile.is_set()
    assert greenroom.evaluate(replayed.run_dir, episodes=50)["return_mean"] >= 3.9

    class Stateful(PPO):
        def __init__(self, spec, config):
            super().__init__(spec, config)
            self.fixed, self.count = dense(2, 2), keras.Variable(0.0, trainable=False)

        def loss(self, rollout, step):
            self.count.assign_add(1 + 0 * tf.reduce_sum(self.fixed(self.noise.normal([1, 2]))))
            return super().loss(rollout, step)

    sizes = {"unroll_length": 8, "epochs": 3, "minibatches": 1}
    stateful = greenroom.train("envs:Matching-v0", algo=Stateful, run_dir=folder / "state", **sizes, **common)
    assert stateful.policy.weights.vector[-1] == 3 * stateful.history[-1]["updates"] > 0


if __name__ == "__main__":
    check_on_a_second_device(Path(sys.argv[1]))
