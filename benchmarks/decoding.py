"""What decoding a message costs, as a ratio to `json.loads` on the same bytes. Run: python benchmarks/decoding.py"""

import json
import time
import timeit
from functools import partial

from outfall.payloads import Router
from outfall.site import Site
from outfall.site.tag import Tag
from outfall.times import Duration

NOW = 1_772_445_600_000


def flat(size):
    return {f"s{number}": number + 0.25 for number in range(size)}


def kepware(size):
    records = [{"id": name, "v": value, "q": True, "t": NOW} for name, value in flat(size).items()]
    return {"timestamp": NOW, "values": records}


def microseconds(call):
    timer = timeit.Timer(call, timer=time.process_time)
    number, _ = timer.autorange()
    return min(timer.repeat(3, number)) / number * 1e6


MESSAGES = [  # a title, the message, and how many tags listen to its topic
    ("flat JSON, 24 fields", flat(24), 24),
    ("the same, with 500 tags on the topic", flat(24), 500),
    ("the same, with an ISO time", flat(24) | {"time": "2026-03-02T10:00:00Z"}, 24),
    ("flat JSON, 500 fields", flat(500), 500),
    ("one field with a value and a time", {"s0": {"value": 7.2, "time": NOW}}, 1),
    ("Kepware, 24 records", kepware(24), 24),
    ("Kepware, 10,000 records", kepware(10_000), 500),
]

if __name__ == "__main__":
    for title, message, count in MESSAGES:
        tags = {name: Tag(topic="plant", field=name) for name in flat(count)}
        router, payload = Router(Site("bench", Duration(1000), tags)), json.dumps(message).encode()
        ours = microseconds(partial(router.decode, "plant", payload, False))
        plain = microseconds(partial(json.loads, payload))
        assert not router.rejected
        print(f"{title:40}{ours:10.1f} µs {ours / plain:6.1f} × json.loads ({plain:.1f} µs)")
