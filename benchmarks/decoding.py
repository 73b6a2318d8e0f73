"""What each payload format costs, from bytes to readings, beside `json.loads` of the same values as a flat object."""

import json
import time
import timeit
from functools import partial

from tests.payloads import gateway

SIZES = 1, 24, 500
NOW = gateway.T


def as_json(shape):
    return lambda values: json.dumps(shape(values)).encode()


def influx(values):
    return f"m {','.join(f'{name}={value}' for name, value in values.items())} {NOW}000000".encode()


def sparkplug(values):
    metrics = (gateway.metric(name, value, kind=gateway.DOUBLE, time=NOW) for name, value in values.items())
    return gateway.payload(*metrics)


FORMATS = {  # how a message is made, and what comes before a value's name in its field
    "flat JSON": (as_json(dict), ""),
    "nested JSON, timed": (as_json(lambda values: {"time": gateway.ISO, "plc": values}), "plc."),
    "Kepware": (
        as_json(lambda v: {"timestamp": NOW, "values": [{"id": n, "v": v[n], "q": True, "t": NOW} for n in v]}),
        "",
    ),
    "Siemens": (
        as_json(lambda v: {"seq": 1, "vals": [{"id": n, "val": v[n], "qc": 3, "ts": gateway.ISO} for n in v]}),
        "",
    ),
    "Telegraf": (as_json(lambda v: {"name": "m", "tags": {}, "fields": v, "timestamp": NOW}), "m:"),
    "Neuron": (as_json(lambda v: {"node": "n", "group": "g", "timestamp": NOW, "values": v, "errors": {}}), ""),
    "OPC UA": (
        as_json(lambda v: {"Messages": [{"DataSetWriterId": 1, "Payload": {n: {"Value": v[n]} for n in v}}]}),
        "",
    ),
    "Influx": (influx, "m:"),
    "Sparkplug B": (sparkplug, ""),
}


def microseconds(call):
    timer = timeit.Timer(call, timer=time.process_time)
    number = max(round(0.03 / max(timer.timeit(5) / 5, 1e-6)), 1)
    return min(timer.repeat(3, number)) / number * 1e6


def figures():
    bare = partial(gateway.router().decode, "plant", b"7.25", False)
    yield "bare number", 1, microseconds(bare), microseconds(partial(json.loads, b'{"s0": 7.25}'))
    for title, (encode, prefix) in FORMATS.items():
        for size in SIZES:
            values = {f"s{number}": number + 0.25 for number in range(size)}
            topic = "spBv1.0/works/NDATA/rtu" if encode is sparkplug else "plant"
            router = gateway.router(*(prefix + name for name in values), topic=topic)
            decode = partial(router.decode, topic, encode(values), False)
            assert [reading.value for reading in decode()] == list(values.values()), title
            yield title, size, microseconds(decode), microseconds(partial(json.loads, json.dumps(values).encode()))
