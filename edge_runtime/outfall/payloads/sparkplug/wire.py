"""The parts of Sparkplug's protobuf schema that Outfall reads, and the values in them."""

import zlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from outfall.payloads.frames import MAX_MESSAGE_BYTES, Flag, UndecodableError, check_size
from outfall.payloads.quality import check_quality
from outfall.values import OPC_DA_GOOD

Message = Any

# Nested messages are declared as bytes, and parsed one by one, so that limits apply before memory is spent.
_SCHEMA = {
    "Payload": "uint64 timestamp=1, bytes[] metrics=2, uint64 seq=3, bytes uuid=4, bytes body=5",
    "Metric": "bytes name=1, uint64 alias=2, uint64 timestamp=3, uint32 datatype=4, bool is_historical=5, "
    "bool is_null=7, bytes properties=9, uint32 int_value=10, uint64 long_value=11, float float_value=12, "
    "double double_value=13, bool boolean_value=14, bytes string_value=15, bytes template_value=18",
    "Template": "bytes[] metrics=2, bool is_definition=5",
    "PropertySet": "bytes[] keys=1, bytes[] values=2",
    "PropertyValue": "uint32 int_value=3, uint64 long_value=4, bool boolean_value=7, bytes string_value=8",
}
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype: Int8 to Int64
_UINT32 = 7
_BOOLEAN = 11


def _build() -> list[Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for name, members in _SCHEMA.items():
        message = file.message_type.add(name=name)
        if "_value" in members:
            message.oneof_decl.add(name="value")
        for member in members.split(", "):
            kind, key, number = member.replace("=", " ").split()
            field = message.field.add(name=key, number=int(number), type=f"TYPE_{kind.strip('[]').upper()}")
            field.label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            if key.endswith("_value"):
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA]


Payload, Metric, Template, PropertySet, PropertyValue = _build()


def parse_payload(data: bytes) -> Message:
    check_size(length=len(data))
    payload = Payload.FromString(data)
    if payload.uuid != b"SPBV1.0_COMPRESSED":
        return payload
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # DEFLATE or GZIP
    data = inflater.decompress(payload.body, MAX_MESSAGE_BYTES)
    if not inflater.eof:
        raise UndecodableError(f"its compressed body is cut short, or over {MAX_MESSAGE_BYTES} bytes")
    return Payload.FromString(data)


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def value_of(message: Message) -> Any:
    which = message.WhichOneof("value")
    raw = getattr(message, which) if which else None
    return text(raw) if isinstance(raw, bytes) else raw


def with_sign(number: int, datatype: int) -> int:
    """Some nodes extend a negative number's sign to 32 or 64 bits, and others cut it to its own width."""
    if bits := _SIGNED_BITS.get(datatype):
        return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return number % (1 << 32) if datatype == _UINT32 else number


def quality_of(metric: Message) -> Flag | None:
    if metric.properties:
        properties = PropertySet.FromString(metric.properties)
        for key, value in zip(properties.keys, properties.values, strict=False):
            if key.lower() == b"quality":
                return check_quality("Quality", value_of(PropertyValue.FromString(value)), (OPC_DA_GOOD, "good"))
    return None


def rebirth_request(time: int) -> bytes:
    metric = Metric(name=b"Node Control/Rebirth", timestamp=time, datatype=_BOOLEAN, boolean_value=True)
    return bytes(Payload(timestamp=time, metrics=[metric.SerializeToString()]).SerializeToString())
