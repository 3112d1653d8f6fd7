"""Each export against the live policy, in the format's own runtime, in a process without Greenroom."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from greenroom import UsageError, load_policy
from greenroom.cli import main
from greenroom.core.spec import Spec
from greenroom.job import Job
from greenroom.learner import checkpoints
from greenroom.learner.export.models import WRITERS
from greenroom.run import resolving, workers
from greenroom.trained import export

FORMATS = ("savedmodel", "litert", "onnx")
STEPS, WIDTH = 4, 5
VECTOR, FIVE, LOPSIDED = spaces.Box(90, 110, (3,)), spaces.Discrete(5, start=-2), spaces.Box(2, 6, (2,))
NESTED_OBSERVATION = spaces.Dict(
    {
        "Arm angle": spaces.Box(-3, 3, ()),
        "clues": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Discrete(5000)]),
        "grid": spaces.Box(0, 9, (12, 12, 2), np.uint8),
    }
)
NESTED_ACTION = spaces.Dict(
    mask=spaces.MultiDiscrete([2, 4]), push=spaces.Tuple([LOPSIDED, spaces.Box(-9, 9, (1,), np.int64)])
)
CASES = {
    "ppo-lstm": (VECTOR, FIVE, {"memory": "lstm"}),
    "appo-image": (spaces.Box(0, 255, (4, 36, 36), np.uint8), FIVE, {}),
    "a2c-nested": (NESTED_OBSERVATION, NESTED_ACTION, {}),
    "impala-box": (VECTOR, LOPSIDED, {}),
    "dqn-atoms": (VECTOR, FIVE, {"atoms": 5, "replay_size": 4096}),
    "retrace-gru": (VECTOR, FIVE, {"memory": "gru", "replay_size": 4096}),
    "sac-nested": (NESTED_OBSERVATION, NESTED_ACTION["push"], {"replay_size": 4096}),
    "ddpg-box": (VECTOR, LOPSIDED, {"replay_size": 4096}),
}
NAMES = {
    "a2c-nested": (
        ["observation_arm_angle", *(f"observation_clues_{i}" for i in range(3)), "observation_grid"],
        ["action_mask_", "action_push_0", "action_push_1"],
    )
}
NAMES["sac-nested"] = (NAMES["a2c-nested"][0], ["action_0", "action_1"])

PLAYER = """
import pickle, sys
sys.modules["greenroom"] = None
import numpy as np, onnxruntime, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

def savedmodel(path):
    model = tf.saved_model.load(path)
    return lambda **given: {k: v.numpy() for k, v in model.signatures["serving_default"](**given).items()}

def litert(path):
    return Interpreter(path).get_signature_runner()

def onnx(path):
    session = onnxruntime.InferenceSession(path)
    return lambda **given: dict(zip((o.name for o in session.get_outputs()), session.run(None, given)))

results = {}
for path, (format, steps, memory) in pickle.load(sys.stdin.buffer).items():
    try:
        model, results[path] = globals()[format](path), []
        for inputs in steps:
            results[path].append(model(**inputs, **({"memory": memory} if memory.size else {})))
            memory = results[path][-1].get("next_memory", memory)
    except Exception as error:
        results[path] = repr(error)
pickle.dump(results, sys.stdout.buffer)
"""


def make_run(folder, case):
    """Every weight and statistic is far from its start, so an export that forgot one would differ."""
    observation_space, action_space, given = CASES[case]
    spec = Spec(observation_space, action_space)
    config = resolving.resolve({"algo": case.split("-")[0], "grpc_port": 0, "hidden": [16]} | given, spec)
    trainer = workers.trainer(Job(config, spec, None), None)
    checkpoint, layout, random = trainer.checkpoint(), trainer._learners[0].layout, np.random.default_rng(0)
    for name in ("latest", "best"):
        values = []
        for variable in layout.variables:
            value = variable.numpy().ravel()
            if variable.trainable:
                spread = np.prod(variable.shape[:-1]) ** -0.5 if variable.ndim > 1 else 0.1
                value = value + random.normal(0, spread, value.size)
            else:  # Means start at 0, and spreads at 1.
                value = np.where(value == 0, 100 if observation_space is VECTOR else 1, 9)
            values.append(value)
        checkpoint.policies[name] = np.concatenate(values).astype(np.float32)
    checkpoints.write(folder / "checkpoints", checkpoint)
    return folder


def play_live(policy, case, masked=True):
    """The inputs of each step for a batch of episodes, and what `act` does with them one at a time."""
    spec, random = policy.spec, np.random.default_rng(1)
    spec.observation_space.seed(0)
    observations = [[spec.observation_space.sample() for _ in range(WIDTH)] for _ in range(STEPS)]
    masks = random.random((STEPS, WIDTH, spec.mask_size)) < 0.5
    masks[..., spec.choices.cumsum() - 1] = True
    masked = masked and spec.mask_size
    observation_names, action_names = NAMES.get(case, (["observation"], ["action"]))
    actions = [[] for _ in range(STEPS)]
    memories = np.zeros((STEPS, WIDTH, policy.graphs["act"].memory_size))
    for column in range(WIDTH):
        policy.reset()
        for t in range(STEPS):
            actions[t].append(policy.act(observations[t][column], masks[t, column] if masked else None))
            memories[t, column] = 0 if policy._memory is None else policy._memory[0]
    inputs = [
        dict(zip(observation_names, spec.flatten_observations(row), strict=True)) for row in observations
    ]
    inputs = [step | ({"action_mask": masks[t]} if masked else {}) for t, step in enumerate(inputs)]
    expected = {
        name: np.array([[leaf.pick(action) for action in row] for row in actions])
        for name, leaf in zip(action_names, spec.actions, strict=True)
    }
    return inputs, expected | ({"next_memory": memories} if memories.size else {})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {case: make_run(tmp_path_factory.mktemp(case), case) for case in CASES}


@pytest.fixture(scope="module")
def played(runs):
    """By case and format: what the export did, and what the live policy did."""
    jobs, expected = {}, {}
    variants = [(case, case, FORMATS, {}) for case in CASES]
    variants.append(("best-unmasked", "ppo-lstm", ["litert"], {"best": True, "mask": False}))
    for label, case, formats, options in variants:
        policy = load_policy(runs[case], best=options.get("best", False))
        inputs, actions = play_live(policy, case, options.get("mask", True))
        for format in formats:
            path = str(runs[case] / f"{label}.{format}")
            export(runs[case], format=format, out=path, **options)
            jobs[path] = (format, inputs, np.zeros((WIDTH, policy.graphs["act"].memory_size), np.float32))
            expected[label, format] = (path, actions)
    player = subprocess.run([sys.executable, "-c", PLAYER], input=pickle.dumps(jobs), stdout=subprocess.PIPE)
    results = pickle.loads(player.stdout)
    return {key: (results[path], actions) for key, (path, actions) in expected.items()}


@pytest.mark.parametrize(
    ("case", "format"),
    [*((case, format) for case in CASES for format in FORMATS), ("best-unmasked", "litert")],
)
def test_an_export_acts_as_the_live_policy(played, case, format):
    steps, expected = played[case, format]
    assert not isinstance(steps, str), steps
    assert steps[0].keys() == expected.keys()
    for name, actions in expected.items():
        assert len(np.unique(actions)) > 1
        np.testing.assert_allclose([step[name] for step in steps], actions, atol=1e-4)


def test_the_command_names_the_inputs_and_outputs(runs, tmp_path, capsys):
    main(
        [
            "export",
            str(runs["retrace-gru"]),
            "--format",
            "litert",
            "--out",
            str(tmp_path / "new/model.tflite"),
        ]
    )
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  input  observation: float32 [N, 3]",
        "  input  action_mask: bool [N, 5]",
        "  input  memory: float32 [N, 64]",
        "  output action: int32 [N]",
        "  output next_memory: float32 [N, 64]",
    ]
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.tflite"]


def test_it_overwrites_nothing(runs, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="exists"):
        export(runs["ddpg-box"], format="onnx", out=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    with pytest.raises(UsageError, match="Did you mean 'litert'"):
        export(runs["ddpg-box"], format="literT", out=tmp_path / "model")


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_an_operation_that_a_format_lacks_leaves_no_broken_model(format, tmp_path):
    function = tf.function(
        lambda x: {"action": tf.math.digamma(x)},
        input_signature=[tf.TensorSpec((None, 1), name="observation")],
    )
    with pytest.raises(UsageError, match="lacks an operation"):
        WRITERS[format](function, tmp_path / "model")
    assert not list(tmp_path.iterdir())
