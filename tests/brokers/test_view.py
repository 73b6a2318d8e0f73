"""What a client makes of a site's messages, in whatever order and form a broker delivers them."""

import time
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.client.session import Delivery
from outfall.client.view import SiteView
from outfall.protocol.messages import Alert, Status
from outfall.protocol.topics import as_rewritten, topic_restorer
from outfall.site import Site, Tag
from outfall.times import MINUTE, SECOND, Duration, format_time

SITE = Site("works", Duration(MINUTE), {"ph": Tag()})
seeded = settings(derandomize=True, deadline=None)


def connected_view():
    view = SiteView(SITE)
    view.subscribe(SimpleNamespace(connected=True, subscribe=lambda _: None))
    return view


def status(ago_s=0, retained=False, **fields):
    sent = format_time(round(time.time() - ago_s) * SECOND)
    body = Status("online", time=sent, heartbeat_s=15, health="ok", **fields)
    return Delivery("outfall/works/status", msgspec.json.encode(body), retained)


def delivered(alert, retained=False):
    return Delivery(as_rewritten(f"outfall/works/alerts/{alert.key}"), msgspec.json.encode(alert), retained)


def change(sequence, name, state):
    return Alert("id", sequence, "limit", name, "", "", state != "normal", state, "alarm", "", {})


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["a", "a.b", "c"]), st.sampled_from(["unacknowledged", "returned", "normal"]))),
    st.data(),
)
def test_the_alarms_are_right_however_far_the_status_overtakes_the_alerts(changes, data):
    alerts = [change(sequence, *one) for sequence, one in enumerate(changes, 1)]

    def standing(count):
        return [one for one in {alert.key: alert for alert in alerts[:count]}.values() if one.state != "normal"]

    def expected(count):
        return sorted(standing(count), key=lambda alert: alert.priority)

    view, covered = connected_view(), data.draw(st.integers(0, len(alerts)))
    heard = data.draw(st.integers(0, covered))
    for alert in alerts[:heard]:
        view.take(delivered(alert))
    view.take(status(alarms=standing(covered), sequence=covered))
    assert view.alarms == expected(covered)
    for alert in alerts[heard:]:
        view.take(delivered(alert))
        assert view.alarms == expected(max(covered, alert.sequence))


def test_a_stored_status_does_not_undo_newer_alerts():
    view = connected_view()
    view.take(delivered(change(2, "ended", "normal"), retained=True))
    view.take(delivered(change(3, "new", "unacknowledged"), retained=True))
    view.take(status(retained=True, alarms=[change(1, "ended", "unacknowledged")], sequence=1))
    assert [alert.name for alert in view.alarms] == ["new"]


def test_the_first_releases_status_confirms_no_alarms_until_a_retained_alert_comes():
    view = connected_view()
    view.take(status(retained=True))
    assert view.unlisted_alarms is None
    view.take(delivered(change(1, "a", "normal"), retained=True))
    assert view.unlisted_alarms == 0


@pytest.mark.parametrize(
    ("ago_s", "retained", "standing"),
    [(50, True, "ok"), (70, True, "silent"), (-50, True, "ok"), (-70, True, "silent"), (3600, False, "ok")],
)
def test_a_device_is_silent_after_a_minute_and_a_live_status_needs_no_clock(ago_s, retained, standing):
    view = connected_view()
    view.take(status(ago_s, retained))
    assert view.standing == standing


@seeded
@given(st.lists(st.text("ab.*", max_size=4), min_size=1, max_size=4), st.sampled_from(["", "/+", "/#"]))
def test_a_topic_that_rabbitmq_rewrote_is_restored(levels, wildcard):
    prefix = "/".join(["plant", *levels])
    topic = f"{prefix}/x" if wildcard else prefix
    restore = topic_restorer([prefix + wildcard])
    assert restore(as_rewritten(topic)) == restore(topic) == topic


def test_a_topic_that_was_subscribed_to_is_never_taken_for_a_rewritten_one():
    assert topic_restorer(["a.b", "a/#"])("a/b") == "a/b"
