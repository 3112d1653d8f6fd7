import numpy as np
import pytest
from gymnasium import spaces

from greenroom import UsageError
from greenroom.core import masks
from greenroom.core.spec import Spec

VECTOR = spaces.Box(-1, 1, (2,))
PAIR = spaces.MultiDiscrete([2, 3])
MIXED = spaces.Dict([("turn", spaces.Discrete(2)), ("push", VECTOR), ("fire", spaces.Discrete(3))])


@pytest.mark.parametrize(
    ("actions", "mask", "flags"),
    [
        (PAIR, np.int8([1, 0, 0, 1, 1]), [1, 0, 0, 1, 1]),
        (PAIR, (np.int8([1, 0]), np.int8([0, 1, 1])), [1, 0, 0, 1, 1]),
        (PAIR, [[True, False], [False, True, True]], [1, 0, 0, 1, 1]),
        (MIXED, {"fire": [0, 0, 1], "turn": np.int8([1, 0]), "push": None}, [1, 0, 0, 0, 1]),
        (MIXED, {"fire": [0, 1, 0]}, [1, 1, 0, 1, 0]),
        (MIXED, [0, 1, 1, 0, 0], [0, 1, 1, 0, 0]),
        (spaces.Tuple([PAIR, spaces.Discrete(2)]), (([1, 0], [0, 1, 1]), [0, 1]), [1, 0, 0, 1, 1, 0, 1]),
    ],
)
def test_a_mask_may_be_flat_or_in_the_form_of_the_action(actions, mask, flags):
    assert masks.flatten(Spec(VECTOR, actions), mask).tolist() == flags


def test_each_choice_needs_a_legal_option():
    flags = np.array([[1, 0, 0, 0, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1]], bool)
    assert Spec(VECTOR, PAIR).without_choice(flags).tolist() == [False, True, True]


def test_values_that_do_not_fit_their_space_are_named():
    spec = Spec(spaces.Dict(position=VECTOR), MIXED)
    with pytest.raises(UsageError, match="has 4 flags, but the action has 5 options"):
        masks.flatten(spec, [1, 1, 1, 1])
    with pytest.raises(UsageError, match="action_mask has the key 'fier'.*Did you mean 'fire'"):
        masks.flatten(spec, {"fier": [1, 0, 0]})
    with pytest.raises(UsageError, match=r"part 'position' has shape \(3,\); its space has \(2,\)"):
        spec.flatten_observations([{"position": [1, 2, 3]}])
    with pytest.raises(UsageError, match="part 'position' does not fit"):
        spec.flatten_observations([{"place": [1, 2]}])
