import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from greenroom import UsageError
from greenroom.protos.codec import decode, encode
from greenroom.protos.greenroom_pb2 import Array


@given(
    arrays(st.sampled_from(["<f4", ">f4", "<i4", ">i4", "u1", "?"]), array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
)
def test_any_array_comes_back_whatever_its_layout(array, transposed):
    array = array.T if transposed else array
    decoded = decode(Array.FromString(encode(array).SerializeToString()))
    assert (decoded.dtype.name, decoded.shape) == (array.dtype.name, array.shape)
    np.testing.assert_array_equal(decoded, array)


@given(
    st.sampled_from(["float32", "int32", "uint8", "bool", "object", "float64"]) | st.text(),
    st.lists(st.integers(0, 3) | st.just(2**32 - 1), max_size=4) | st.just([1] * 100),
    st.binary(max_size=8),
)
def test_any_message_decodes_to_itself_or_is_refused_by_name(dtype, shape, data):
    message = Array(dtype=dtype, shape=shape, data=data)
    try:
        assert encode(decode(message, "rewards")) == message
    except UsageError as error:
        assert str(error).startswith("rewards ")


def test_the_wire_form_is_little_endian_and_row_major():
    expected = Array(dtype="int32", shape=[2, 2], data=bytes.fromhex("01000000 02000000 03000000 00010000"))
    assert encode(np.array([[1, 3], [2, 256]], ">i4").T) == expected


def test_objects_are_never_sent_and_a_bool_is_0_or_1():
    with pytest.raises(UsageError, match="An array of object cannot be sent"):
        encode(np.array([{}]))
    with pytest.raises(UsageError, match="neither 0 nor 1"):
        decode(Array(dtype="bool", shape=[1], data=b"\2"))
