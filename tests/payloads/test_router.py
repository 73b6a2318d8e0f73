import itertools
import random
import subprocess
import sys

import pytest
from paho.mqtt.client import topic_matches_sub

from outfall.errors import OutfallError
from outfall.payloads import Router
from outfall.payloads.routes import without_overlaps
from outfall.times import HOUR, parse_time
from tests.payloads.gateway import BAD, ISO, T, router, send, site, values


@pytest.mark.parametrize(
    ("payload", "value"),
    [(b"7.2", 7.2), (b"7,2\n\0", 7.2), (b'"7.2"', 7.2), (b"ON", 1), (b"<=25", 12.5), (b"nan", BAD), (b"-9999", BAD)],
)
def test_bare_values(payload, value):
    assert send(router(), payload) == [("whole", value, None)]


@pytest.mark.parametrize(
    "time",
    [T // 1000, T / 1000, T, T * 1000, T * 10**6, str(T), ISO, f"/Date({T})/", "2026-05-28 22:26:40.0000000+02:00"],
)
def test_times_in_any_unit(time):
    assert send(router(), {"value": 1, "time": time}) == [("whole", 1, T)]


@pytest.mark.parametrize("now", ["2026-10-25T00:30Z", "2026-10-25T01:30Z"])
def test_a_local_time_in_the_repeated_hour_is_the_nearer_one(now):
    plant = Router(site({"x": {"topic": "plant"}}, timezone="Europe/Berlin"), lambda: parse_time(now) / 1000 + 2)
    assert send(plant, {"value": 1, "time": "2026-10-25T02:30"}) == [("x", 1, parse_time(now))]
    assert send(plant, {"value": 1, "time": "2026-05-28T20:26:40"}) == [("x", 1, T - 2 * HOUR)]


@pytest.mark.parametrize("time", [0, "0", 86_400, "2000-01-01T00:04:00", "0001-01-01T00:00:00", "28/05/26", 1e300, [1]])
def test_an_unusable_time_gives_way_to_arrival_for_a_sensor_but_not_for_a_lab(time):
    message = {"value": 1, "time": time}
    for plant, expected in (router(), [("whole", 1, None)]), (router(lab_delay="1d"), []):
        assert send(plant, message) == expected
        assert plant.rejected == 1
        assert send(plant, message, retained=True) == []


def test_a_replay_believes_old_times():
    plant = Router(site({"x": {"topic": "plant"}}), replay=True)
    assert send(plant, {"value": 1, "time": "1990-01-01"}) == [("x", 1, parse_time("1990-01-01"))]


def test_a_retained_message_counts_only_with_a_time():
    assert send(router(), b"3.0", retained=True) == []
    assert send(router(), {"value": 3, "time": T}, retained=True) == [("whole", 3, T)]


def test_scaling_and_a_broken_current_loop():
    plant = router(scale={"from": [4, 20], "to": [0, 14]})
    assert [values(plant, raw)["whole"] for raw in (4, 12.0, "20", 0, 3.6, 22.0)] == [0, 7, 14, BAD, BAD, BAD]
    assert values(router(scale={"from": [0, 1], "to": [0, 1000]}), 2.5) == {"whole": 2500}


def test_missing_codes_are_matched_before_scaling_and_in_32_bits():
    plant = router(missing=[0, 32767, -99.9], scale={"from": [0, 10], "to": [5, 6]})
    assert [values(plant, raw)["whole"] for raw in (0, 32767.0, -99.9000015258789, 10)] == [BAD, BAD, BAD, 6]
    plant = router(missing=[0, 32767])
    assert [values(plant, raw)["whole"] for raw in (0.0, 32767, -9999, 40_000)] == [BAD, BAD, -9999, 40_000]


def test_a_lab_result_under_the_limit():
    assert send(router(lab_delay="1d", below_limit=1), {"value": "<25", "time": ISO}) == [("whole", 25, T)]


def test_a_word_in_place_of_a_held_value_ends_the_hold():
    assert send(router(), b"Bad Input") == []
    assert send(router(on_change=True), b"Bad Input") == [("whole", BAD, None)]


def test_rejections_say_why_once_a_message():
    plant = router("do", "orp")
    for message in b"", {"other": "text"}, b"7", {"do": "x", "orp": "warming up"}:
        send(plant, message)
    assert (plant.rejected, plant.rejections["plant"].count) == (2, 2)
    assert plant.rejections["plant"].last == "orp: 'warming up' is not a number"


def test_a_tag_that_needs_a_field_is_told_so():
    plant = router()
    assert send(plant, {"do": 1}) == []
    assert "set the tag's field" in plant.rejections["plant"].last


def test_overlapping_topics_are_subscribed_once_and_feed_their_own_tags():
    tags = {"a": {"topic": "p/+/ph"}, "b": {"topic": "p/out/+"}, "c": {"topic": "p/out/ph"}, "none": {}}
    plant = Router(site(tags))
    assert plant.filters == ["p/+/+"]
    assert values(plant, 7, "p/out/ph") == {"a": 7, "b": 7, "c": 7}
    assert values(plant, 7, "p/in/ph") == {"a": 7}
    assert values(plant, "junk", "p/in/do") == {}
    assert not plant.rejected


def test_merged_filters_match_every_wanted_topic_exactly_once():
    chance = random.Random(1)
    topics = ["/".join(levels) for size in (1, 2, 3) for levels in itertools.product(["a", "b", "$s"], repeat=size)]
    for _ in range(150):
        wanted = [
            "/".join(chance.choices(["a", "b", "$s", "+"], k=chance.randint(1, 3)) + ["#"] * (chance.random() < 0.2))
            for _ in range(4)
        ]
        merged = without_overlaps(wanted)
        for topic in topics:
            needed = any(topic_matches_sub(one, topic) for one in wanted)
            assert needed <= sum(topic_matches_sub(one, topic) for one in merged) <= 1, (wanted, topic)


@pytest.mark.parametrize(
    ("tag", "complaint"),
    [
        ({"topic": "a/#/b"}, "tags.x.topic: .* whole level"),
        ({"topic": "a+"}, "whole level"),
        ({"topic": ""}, "printable"),
        ({"topic": "$share/g/a"}, "only some"),
        ({"topic": "a", "format": "kepwear"}, "tags.x.format: .* did you mean 'kepware'"),
        ({"topic": "a", "format": "sparkplug"}, "spBv1.0/"),
        ({"topic": "spBv1.0/g/DDATA/n/d"}, "set field"),
        ({"topic": "spBv1.0/g/n/d", "field": "f"}, "GROUP/DDATA/NODE/DEVICE"),
        ({"topic": "spBv1.0/g/DDATA/n", "field": "f"}, "GROUP/DDATA/NODE/DEVICE"),
    ],
)
def test_mistakes_in_a_tag(tag, complaint):
    with pytest.raises(OutfallError, match=complaint):
        Router(site({"x": tag}))


def test_unused_decoders_are_not_loaded():
    script = (
        "import sys; from outfall.payloads import Router; from outfall.site import Site, Tag\n"
        "assert Router(Site('s', 1000, {'x': Tag(topic='#')})).decode('t', b'1', False)\n"
        "print([name for name in sys.modules if 'protobuf' in name or 'influx' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
