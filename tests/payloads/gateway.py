"""A plant's side of the wire: sites to decode for, and Sparkplug payloads built byte by byte, without protobuf."""

import json
import math
import struct

import msgspec

from outfall.encoding import decode_custom
from outfall.payloads import Router
from outfall.site import Site

T = 1_780_000_000_000
ISO = "2026-05-28T20:26:40Z"  # the same time
BAD = None  # stands for NaN, so that results compare equal

INT8, INT16, INT32, INT64, UINT16, UINT32, FLOAT, DOUBLE, BOOLEAN, STRING, TEMPLATE = (
    1,
    2,
    3,
    4,
    6,
    7,
    9,
    10,
    11,
    12,
    19,
)


def site(tags, **settings):
    return msgspec.convert({"name": "works", "step": "1s", "tags": tags, **settings}, Site, dec_hook=decode_custom)


def router(*fields, topic="plant", formats=None, **tag):
    """Each field's tag has the field's name; with no fields there is one tag, `whole`."""
    tags = {field: {"topic": topic, "field": field, **tag} for field in fields} or {"whole": {"topic": topic, **tag}}
    return Router(site(tags, formats=formats or {}))


def send(router, message, topic="plant", retained=False):
    payload = message if isinstance(message, bytes) else json.dumps(message).encode()
    readings = router.decode(topic, payload, retained)
    return [(r.tag, BAD if math.isnan(r.value) else r.value, r.time) for r in readings]


def values(router, message, topic="plant"):
    readings = send(router, message, topic)
    assert len({tag for tag, _, _ in readings}) == len(readings), "a tag was read twice"
    return {tag: value for tag, value, _ in readings}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    if content is None:
        return b""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    if isinstance(content, float):
        return varint(number << 3 | 1) + struct.pack("<d", content)
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(content)) + content


def metric(name=None, value=None, *, alias=None, kind=None, time=None, quality=None, extra=b""):
    slot = {float: 13, bool: 14, str: 15, int: 10, type(None): 0}[type(value)]
    properties = None if quality is None else field(1, "Quality") + field(2, field(1, INT32) + field(3, quality))
    head = field(1, name) + field(2, alias) + field(3, time) + field(4, kind) + field(9, properties)
    return field(2, head + field(slot, value) + extra)


def payload(*metrics, seq=None, time=T):
    return field(1, time) + b"".join(metrics) + field(3, seq)


def session(number):
    return metric("bdSeq", kind=INT64, extra=field(11, number))
