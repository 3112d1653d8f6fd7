import json

import numpy as np
from envs import Anything
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rigs import Rig

from greenroom.core.spec import Spec

counts = st.integers(1, 4)
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
bounds = st.sampled_from(
    [(-1, 1), (0.1, 0.7), (-3e4, 5), (0, np.inf), (-np.inf, -2), (-np.inf, np.inf), (2, 2)]
)
leaves = st.one_of(
    st.builds(
        lambda b, shape, dtype: spaces.Box(*b, shape, dtype), bounds, shapes, st.sampled_from(["f4", "f8"])
    ),
    st.builds(
        lambda shape, dtype: spaces.Box(0, 1, shape, dtype), shapes, st.sampled_from(["u1", "i8", bool])
    ),
    st.builds(spaces.Discrete, counts, start=st.integers(-3, 3)),
    st.lists(counts, min_size=1, max_size=3).map(lambda n: spaces.MultiDiscrete(n, start=np.arange(len(n)))),
    st.builds(spaces.MultiBinary, counts | st.just([2, 2])),
)
nests = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(inner, min_size=1, max_size=3).map(
            lambda parts: spaces.Dict(list(zip("zam", parts, strict=False)))
        )
    ),
    max_leaves=4,
)
EVERY_ACTION = spaces.Dict(
    tight=spaces.Box(0.1, 0.3, (2,), np.float64),
    half=spaces.Box(np.float32([0, -np.inf, -np.inf]), np.float32([np.inf, -5, np.inf])),
    whole=spaces.Box(-2, 7, (), np.int16),
    rest=spaces.Tuple(
        [spaces.MultiDiscrete([[2, 5], [1, 3]]), spaces.MultiBinary(3), spaces.Discrete(4, start=7)]
    ),
)
IMAGES = spaces.Dict(
    first=spaces.Box(0, 255, (2, 36, 40), np.uint8),
    last=spaces.Box(-1, 1, (13, 12, 3)),
    stacked=spaces.Box(0, 9, (2, 12, 12, 3), np.uint8),
    grid=spaces.Box(0, 255, (5, 5, 3), np.uint8),
)


@settings(max_examples=5)
@given(observations=nests, actions=nests, memory=st.sampled_from([None, "lstm", "gru"]))
@example(spaces.Tuple([spaces.Discrete(5000), spaces.Box(0, 1, (2, 1, 2, 2))]), EVERY_ACTION, "lstm")
@example(IMAGES, spaces.Discrete(3), "gru")
def test_any_spaces_train_and_the_actor_agrees_with_the_learner(observations, actions, memory):
    """The environment itself asserts that every action is in its space."""
    env = EnvSpec("Anything-v0", lambda: Anything(observations, actions))
    wide = {"initial_log_std": 1} if Spec(observations, actions).continuous_size else {}
    rig = Rig(
        env,
        memory=memory,
        memory_size=4 if memory else 64,
        epochs=1,
        minibatches=1,
        learning_rate=0.02,
        **wide,
    )
    rollouts = []
    for _ in range(4):
        rollouts.append(rig.collect().rollout)
        metrics = rig.update(rollouts[-1])
        assert np.isfinite(list(metrics["loss"].values())).all()
        assert metrics["behaviour_gap"] < 1e-5
    assert any((rollout.weights[1:-1] == 0).any() for rollout in rollouts[1:])
    assert not memory or rollouts[-1].memory.any()


@given(observations=nests, actions=nests)
def test_a_spec_survives_json(observations, actions):
    restored = Spec.from_json(json.loads(json.dumps(Spec(observations, actions).to_json())))
    assert (restored.observation_space, restored.action_space) == (observations, actions)
    assert [leaf.path for leaf in restored.actions] == [leaf.path for leaf in Spec(actions, actions).actions]


def test_images_reach_the_network_with_their_channels_last():
    rig = Rig(
        EnvSpec("Anything-v0", lambda: Anything(IMAGES, spaces.Discrete(2))), normalize_observations=False
    )
    observation = IMAGES.sample()
    inputs = rig.algorithm.preprocessor.inputs(rig.spec.flatten_observations([observation]))
    expected = {
        "first": observation["first"].transpose(1, 2, 0) / 255,
        "last": observation["last"],
        "stacked": np.concatenate(observation["stacked"], axis=-1),
    }
    expected["grid"] = observation["grid"].ravel()
    for leaf, tensor in zip(rig.spec.observations, inputs, strict=True):
        np.testing.assert_allclose(tensor[0], expected[leaf.name], rtol=1e-6)


def test_many_leaves_train_without_xla_and_each_has_its_own_moments():
    observations = spaces.Tuple([spaces.Box(index, index + 1, (1,)) for index in range(40)])
    rig = Rig(
        EnvSpec("Anything-v0", lambda: Anything(observations, spaces.Discrete(2))), epochs=1, minibatches=1
    )
    assert rig.update(rig.collect().rollout)["behaviour_gap"] < 1e-5
    assert not rig.learner.program.update.function_def.attr["_XlaMustCompile"].b
    with rig.using_weights():
        means = [moments.mean.value.numpy()[0] for moments in rig.algorithm.preprocessor.moments.values()]
    np.testing.assert_allclose(means, np.arange(40) + 0.5, atol=0.25)
