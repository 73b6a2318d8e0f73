"""Structs to bytes and back, as MessagePack. They may hold arrays and durations; nothing is ever pickled."""

from typing import Any, TypeVar

import msgspec

from outfall.times import Duration

T = TypeVar("T")


def encode_custom(value: Any) -> object:
    if isinstance(value, Duration):
        return str(value)
    if not value.shape:  # a numpy scalar
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def decode_custom(kind: type, raw: Any) -> object:
    if kind is Duration:
        return Duration.parse(raw)
    import numpy as np  # late, so that reading a site file does not load it

    dtype, shape, data = raw
    return np.frombuffer(data, dtype).reshape(shape).copy()


pack = msgspec.msgpack.Encoder(enc_hook=encode_custom).encode


def unpack(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=decode_custom)
