import numpy as np
import ray

from greenroom.core.messages import Weights
from greenroom.placement.packing import LARGE_BYTES, pack, unpack


def test_a_small_message_is_one_argument():
    (packed,) = pack(("sample", (Weights(3, np.arange(4.0)), 7)))
    method, (weights, generation) = unpack(packed, [])
    assert (method, weights.version, weights.vector.tolist(), generation) == ("sample", 3, [0, 1, 2, 3], 7)


def test_references_and_large_arrays_are_left_to_ray_wherever_they_are():
    first, second, reference = np.zeros(LARGE_BYTES), np.ones(LARGE_BYTES), ray.ObjectRef.nil()
    packed, passed_reference, arrays = pack({"a": [first, reference], "b": Weights(0, second)})
    assert passed_reference is reference and len(packed) < 500
    message = unpack(packed, ["what it stands for", arrays])
    assert (
        message["a"][0] is first and message["a"][1] == "what it stands for" and message["b"].vector is second
    )
