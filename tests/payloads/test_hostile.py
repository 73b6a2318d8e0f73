"""No message may crash the decoders, or make them hold on to memory."""

import json
import math
import random
import tracemalloc

import pytest

from outfall.payloads import MAX_MESSAGE_BYTES, Router
from outfall.payloads.decoder import PRESETS
from outfall.payloads.discovery import Survey
from outfall.payloads.router import INTERNAL_ERROR
from tests.payloads.gateway import ISO, T, field, metric, payload, router, send, session, site

KEYS = [
    "do",
    "orp",
    "value",
    "v",
    "Value",
    "Body",
    "name",
    "id",
    "time",
    "t",
    "Timestamp",
    "q",
    "quality",
    "Status",
    "StatusCode",
    "Code",
    "Symbol",
    "error",
    "errors",
    "values",
    "vals",
    "seq",
    "tags",
    "fields",
    "metrics",
    "Messages",
    "Payload",
    "DataSetWriterId",
    "node",
    "group",
    "timestamp",
    "do_quality",
    "ai1",
    "ai_st1",
]
LEAVES = [0, 1, -1, 192, 2.5, T, 10**400, 1e308, math.nan, math.inf, True, None, "", "do", "²", "\ud800", ISO, "9" * 30]
SPARKPLUG = [
    f"spBv1.0/g/{kind}" for kind in ["NBIRTH/n", "NDATA/n", "NDEATH/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d"]
]


def document(chance, depth=4):
    if not depth or chance.random() < 0.3:
        return chance.choice(LEAVES)
    if chance.random() < 0.25:
        return [document(chance, depth - 1) for _ in range(chance.randrange(3))]
    return {key: document(chance, chance.randrange(depth)) for key in chance.sample(KEYS, chance.randrange(7))}


def sparkplug(chance):
    inner = field(18, metric("do", 1, alias=1))
    metrics = [
        metric(
            chance.choice([None, "do", "orp"]),
            chance.choice([None, 2**32 - 1, math.inf, "x", True]),
            alias=chance.randrange(3),
            kind=chance.randrange(21),
            time=chance.choice([None, T, 2**64 - 1]),
            quality=chance.choice([None, 0, 192]),
            extra=chance.choice([b"", inner]),
        )
        for _ in range(3)
    ]
    return payload(session(chance.randrange(2)), *metrics, seq=chance.randrange(300), time=chance.choice([None, T]))


def damaged(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([0, 0, 1, 3])):
        start = chance.randrange(len(data) + 1)
        data[start : start + chance.randrange(3)] = bytes([chance.choice([chance.randrange(256), *b'"\\{[,= \n'])])
    return bytes(data)


def fuzz(seed, rounds):
    chance, survey, found = random.Random(seed), Survey(), 0
    sources = [("plant", form) for form in (None, "influx", *PRESETS)] + [("spBv1.0/#", None)]
    tags = {
        f"{topic} {form} {name}": {"topic": topic, "format": form, "field": name, "rebirth": topic != "plant"}
        for topic, form in sources
        for name in ("do", "orp/do", "air,a=1:do", *[None] * (topic == "plant"))
    }
    plant = Router(site(tags))
    for _ in range(rounds):
        for topic, data in [
            ("plant", json.dumps(document(chance)).encode()),
            ("plant", b'air,a=1 do=2i,Quality="ok",b\\ c=t 1780000000\nair do=1'),
            (chance.choice(SPARKPLUG), sparkplug(chance)),
        ]:
            data = damaged(chance, data)
            survey.hear(topic, data)
            for reading in plant.decode(topic, data, chance.random() < 0.1):
                assert type(reading.value) is float, data
                assert not math.isinf(reading.value), data
                assert reading.time is None or (type(reading.time) is int and 0 < reading.time < 2**48), data
                found += 1
            reason = plant.rejections[topic].last if topic in plant.rejections else ""
            assert INTERNAL_ERROR not in reason, data
            assert reason.isprintable(), data
        plant.outgoing()
    return found


def test_random_and_damaged_messages():
    assert fuzz(seed=1, rounds=2500) > 2500


def nested_template(depth):
    return metric("do", extra=field(18, nested_template(depth - 1))) if depth else b""


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"7" * (MAX_MESSAGE_BYTES + 1), "over 1048576 bytes"),
        (b"[" * 500_000, "nested more than 32"),
        (b"[" * 33 + b"]" * 33, "nested more than 32"),
        (b"[nan," + b"[" * 500_000, "not valid JSON"),
        (b"[" + b"{}," * 30_000 + b"{}]", "more than 25000 records"),
        (b'{"' + b"k" * 2000 + b'": {"a": 1}}', "more than 1000 characters"),
        (b'{"' + b'\\"' * 400_000, "not valid JSON"),
        (b'air a="' + b'\\"' * 400_000, "line protocol"),
        (b"a b=1\n" * 30_000, "more than 25000 records"),
        (b"1" * 500_000 + b"x", "not a number"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_past_a_limit(message, reason):
    plant = router("do")
    assert send(plant, message) == []
    assert reason in plant.rejections["plant"].last
    assert len(plant.rejections["plant"].last) < 200


def test_past_a_limit_in_sparkplug():
    topic = SPARKPLUG[1]
    plant = router("/".join(["do"] * 50), topic=topic)
    for message, reason in (metric() * 30_000, "records"), (nested_template(40), "nested"):
        assert send(plant, message, topic) == []
        assert reason in plant.rejections[topic].last


def test_ever_new_topics_and_keys_take_bounded_memory():
    plant = router(*(f"field{number}" for number in range(100)), topic="#")
    tracemalloc.start()
    for number in range(3000):
        send(plant, {f"{number:01000}": 1, "field1": "junk"}, f"{number:<1000}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2_000_000
    assert (plant.rejected, len(plant.rejections)) == (3000, 50)
