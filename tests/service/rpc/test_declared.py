import numpy as np
import pytest
from gymnasium import spaces

from greenroom import UsageError
from greenroom.core import yaml_files
from greenroom.core.spaces import to_json
from greenroom.rpc.declared import declared_spec
from greenroom.run.resolving import validate


def declare(observation_space, **more):
    if isinstance(observation_space, str):
        observation_space = yaml_files.parse(observation_space, "the test")
    given = {"observation_space": observation_space, "action_space": {"type": "Discrete", "n": 2}}
    return declared_spec(validate({"grpc_port": 0} | given | more))


@pytest.mark.parametrize(
    ("text", "space"),
    [
        ("{type: Box, shape: 4}", spaces.Box(-np.inf, np.inf, (4,))),
        ("{type: Box, shape: [], low: '-inf', high: 1}", spaces.Box(-np.inf, 1, ())),
        ("{type: Box, low: [-1, 0], high: 2}", spaces.Box(np.float32([-1, 0]), np.float32([2, 2]))),
        ("{type: Box, shape: [84, 84], dtype: uint8}", spaces.Box(0, 255, (84, 84), np.uint8)),
        ("{type: Discrete, n: 3, start: -1}", spaces.Discrete(3, start=-1)),
        (
            "{type: Dict, spaces: {b: {type: MultiBinary, n: 2}, a: {type: Tuple, spaces: "
            "[{type: MultiDiscrete, nvec: [2, 3]}]}}}",
            spaces.Dict({"a": spaces.Tuple([spaces.MultiDiscrete([2, 3])]), "b": spaces.MultiBinary(2)}),
        ),
    ],
)
def test_short_and_full_forms_give_the_space(text, space):
    assert to_json(declare(text).observation_space) == to_json(space)
    assert declare(to_json(space)).observation_space == space


def test_reward_keys_name_the_components():
    assert declare("{type: Box, shape: 1}", reward_keys=["speed", "fuel"]).components == ("speed", "fuel")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}", "A run without --env needs its spaces"),
        ("{shape: [4]}", "observation_space needs a type"),
        ("{type: box}", "Did you mean 'Box'"),
        ("{type: Box}", "a Box needs 'shape'"),
        ("{type: Box, size: 4}", "a Box has no 'size'"),
        ("{type: Box, shape: [0]}", "it has no elements"),
        ("{type: Box, shape: [-1]}", "is no Box"),
        ("{type: Box, shape: [2], dtype: text}", "is no Box"),
        ("{type: Box, shape: [2], low: 1, high: 0}", "is no Box"),
        ("{type: Box, shape: [2], high: 300, dtype: uint8}", "is no Box"),
        ("{type: Box, shape: [2], high: .inf, dtype: int32}", "is no Box"),
        ("{type: Discrete, n: 0}", "is no Discrete"),
        ("{type: Dict, spaces: 3}", "is no Dict"),
        ("{type: Dict, spaces: {arm: {type: Discrete}}}", "observation_space/arm: a Discrete needs 'n'"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        declare(text)
