"""Plain topics, Home Assistant's discovery and Telegraf's configuration, from the real service and broker."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from jinja2 import StrictUndefined, Template
from paho.mqtt.client import topic_matches_sub

from outfall.times import MINUTE
from tests.rig import SENSORS, Listener, Mosquitto, simulate, write_site
from tests.service.inprocess import Bench

ODD = "a }} {{ 1/0 }} ü"
LIMITS = f'[limits.daily]\nof = "ph"\nmax = 500\nover = "day"\n[limits."{ODD}"]\nof = "nh4"\nmax = 500\n'


@pytest.fixture(scope="module")
def screens(tmp_path_factory, trained):
    """All that was `heard` while the flow went over its limit, and the `last` of it on each topic."""
    folder, columns = tmp_path_factory.mktemp("screens"), simulate(100, seed=1)
    columns["flow"][80:] += 100
    with ExitStack() as cleanup:
        broker = Mosquitto(folder).start()
        cleanup.callback(broker.stop)
        hear = cleanup.enter_context(closing(Listener(broker.port, "#")))
        site = write_site(folder / "site.toml", broker.port, "plain_topics = true\nhome_assistant = true", LIMITS)
        bench = Bench(site, folder / "state", trained.model)
        cleanup.callback(lambda: bench.service.stop())
        bench.clock.advance(MINUTE - 10_000)  # running figures are worked out once a minute
        for row in range(100):
            frame = {name: columns[name][row] for name in SENSORS}
            bench.live(200, json.dumps(frame).encode(), "plant/frame", every=200)
        bench.service.heartbeat.tend(bench.service.now(), at_once=True)
        bench.service._link.publish("end", b"1")
        hear.expect("home-assistant", worst="alarm")
        bench.until(lambda: ("end", 1) in hear.heard)
        heard = hear.heard[: hear.heard.index(("end", 1))]
        with closing(Listener(broker.port, "homeassistant/#")) as late:
            late.expect("config")
        return SimpleNamespace(heard=heard, last=dict(heard), retained=late.heard)


def test_plain_topics_carry_the_same_figures_as_the_messages(screens):
    def last(topic):
        return screens.last[f"outfall/works/{topic}"]

    for figure in "value", "low", "high":
        assert last(f"plain/predictions/cod_now/{figure}") == last("predictions/cod_now")[figure] is not None
    assert last("plain/detections/outlet/value") == last("detections/outlet")["score"] is not None
    assert last("plain/detections/outlet/hrl") == last("detections/outlet")["hrl"]
    assert last("plain/permits/daily/value") == last("permits/daily")["value"] == pytest.approx(100, abs=3)
    assert (last("plain/permits/daily/valid"), last("plain/permits/daily/breached")) == (1, 0)
    assert (last("plain/severity/limit/flow_permit"), last("plain/alerts/limit/flow_permit")) == (3, 1)
    worst = [body for topic, body in screens.heard if topic.endswith("plain/worst")]
    assert (worst[0], worst[-1]) == (0, 3)


def test_home_assistant_finds_the_site_and_each_entity_has_its_state(screens):
    ((topic, found),) = screens.retained
    assert re.fullmatch(r"homeassistant/device/[a-zA-Z0-9_-]+/config", topic)
    assert found["device"]["identifiers"] and found["origin"]["name"]

    def render(template, topic):
        return Template(template, undefined=StrictUndefined).render(value_json=screens.last[topic])

    assert render(found["availability_template"], found["availability_topic"]) == "online"
    entities = found["components"].values()
    assert len({entity["unique_id"] for entity in entities}) == len(entities)
    states = {entity["name"]: render(entity["value_template"], found["state_topic"]) for entity in entities}
    for entity in entities:
        state = states[entity["name"]]
        if entity["platform"] == "binary_sensor":
            assert state in ("ON", "OFF")
        else:
            assert state in entity["options"] if "options" in entity else state == "None" or float(state) >= 0
    shown = [states[name] for name in ("Worst alarm", "flow_permit limit", f"{ODD} limit", "cod")]
    assert shown == ["alarm", "ON", "OFF", "None"]
    assert float(states["ph"]) == screens.last["outfall/works/status"]["tags"]["ph"]["value"]
    assert float(states["daily so far"]) == screens.last["outfall/works/permits/daily"]["value"]


def test_each_plain_topic_fits_one_of_telegrafs_patterns(screens):
    config = tomllib.loads((Path(__file__).parents[2] / "deploy/telegraf.conf").read_text())
    (consumer,) = config["inputs"]["mqtt_consumer"]
    taken = [(topic, body) for topic, body in screens.last.items() if topic_matches_sub(consumer["topics"][0], topic)]
    groups = set()
    for topic, body in taken:
        (pattern,) = [one for one in consumer["topic_parsing"] if topic_matches_sub(one["topic"], topic)]
        tags, measurement = (
            dict(zip(pattern[key].split("/"), topic.split("/"), strict=True)) for key in ("tags", "measurement")
        )
        assert tags["site"] == "works" and type(body) in (int, float)
        groups.add(measurement["measurement"])
    assert groups == {"healthy", "heartbeat", "worst", "predictions", "detections", "permits", "alerts", "severity"}


def test_neither_is_loaded_unless_it_is_switched_on():
    loaded = "import sys, outfall.service.loop; print([m for m in sys.modules if 'plain' in m or 'assistant' in m])"
    assert subprocess.run([sys.executable, "-c", loaded], capture_output=True, text=True).stdout == "[]\n"
