"""What both Python clients need: a channel, and arrays to and from the wire.

Outside Greenroom, import the stubs that protoc makes of protos/greenroom.proto instead.
"""

import os

import grpc
import numpy as np

from greenroom.protos import greenroom_pb2 as pb

METADATA = [("authorization", f"Bearer {os.environ.get('GREENROOM_TOKEN', '')}".strip())]


def connect(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])


def pack(values: object, dtype: str) -> pb.Array:
    array = np.asarray(values, dtype)
    return pb.Array(dtype=dtype, shape=array.shape, data=array.tobytes())


def unpack(array: pb.Array) -> np.ndarray:
    return np.frombuffer(array.data, array.dtype).reshape(array.shape)


def pick(nest: object, name: str) -> object:
    """The part of an observation that the run's description calls `name`."""
    for key in name.split("/"):
        if isinstance(nest, dict | tuple):
            nest = nest[int(key) if isinstance(nest, tuple) else key]
    return nest
