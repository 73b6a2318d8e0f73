from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Condition
from outfall.engine.claims import Findings
from outfall.site import Site, Tag
from outfall.times import Duration

SITE = Site("works", Duration(1000), {"cod": Tag()})


def feed(alarms, rise, keep=None, start=0, **flags):
    flags = {name: np.array(rows, bool) for name, rows in flags.items()}
    levels = np.array(rise), np.array(rise if keep is None else keep)
    condition = Condition("limit", "cod", *levels, lambda row: (f"row {start + row}", {}), **flags)
    alarms.advance([Findings("stage", 1000 * np.arange(start + 1, start + 1 + len(rise)), [condition])])


def story(alarms):
    return [(alert.state, alert.active) for alert in alarms.take_alerts()]


@pytest.fixture
def raised():
    alarms = Alarms(SITE)
    feed(alarms, [2])
    assert story(alarms) == [("unacknowledged", True)]
    return alarms


def operate(alarms, event, until=None):
    return alarms.operate(alarms.by_key["limit/cod"], event, 0, "night shift", until)


def test_an_alarm_that_ends_unseen_waits_to_be_acknowledged(raised):
    feed(raised, [0])
    operate(raised, "ack")
    assert story(raised) == [("returned", False), ("normal", False)]


def test_an_acknowledged_alarm_returns_to_normal_explicitly_even_when_its_stage_says_nothing(raised):
    operate(raised, "ack")
    raised.advance([Findings("stage", np.array([1]), [])])
    assert story(raised) == [("acknowledged", True), ("normal", False)]


def test_nothing_changes_inside_the_deadband(raised):
    feed(raised, [0, 2, 0, 0], keep=[2, 2, 3, 2])
    assert story(raised) == []


def test_getting_worse_or_news_needs_acknowledging_again_under_the_same_id(raised):
    first_id = raised.by_key["limit/cod"].id
    for rows in {"rise": [3]}, {"rise": [3], "news": [1]}:
        operate(raised, "ack")
        feed(raised, **rows)
        *_, alert = raised.take_alerts()
        assert (alert.state, alert.severity, alert.id) == ("unacknowledged", "alarm", first_id)


@pytest.mark.parametrize(("level", "afterwards"), [(2, ("unacknowledged", True)), (0, ("normal", False))])
def test_a_shelf_runs_out(raised, level, afterwards):
    operate(raised, "shelve", until=5000)
    feed(raised, [0, 3, level])
    raised.expire_shelves(4999)
    assert {state for state, _ in story(raised)} == {"shelved"}
    raised.expire_shelves(5000)
    assert story(raised) == [afterwards]


def test_out_of_service_lasts_until_it_is_ended(raised):
    operate(raised, "remove")
    raised.expire_shelves(2**60)
    assert not operate(raised, "ack")
    operate(raised, "unshelve")
    assert story(raised) == [("out_of_service", True), ("unacknowledged", True)]


def test_suppression_quiets_a_standing_alarm_and_prevents_a_new_one(raised):
    feed(raised, [2, 2, 0, 2], suppressed=[1, 0, 0, 1])
    assert story(raised) == [("suppressed", True), ("unacknowledged", True), ("returned", False)]


ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans(), st.booleans()), min_size=1, max_size=40)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(ROWS, st.integers(1, 7))
def test_any_split_gives_the_same_alerts_and_an_id_lasts_as_long_as_its_alarm(rows, size):
    def alerts(size):
        alarms = Alarms(SITE)
        for start in range(0, len(rows), size):
            rise, keep, suppressed, news = zip(*rows[start : start + size], strict=True)
            feed(alarms, rise, keep, start, suppressed=suppressed, news=news)
        return alarms.take_alerts()

    whole = alerts(len(rows))
    assert alerts(size) == whole
    for before, after in pairwise(whole):
        assert (after.id == before.id) == before.active
        assert after.sequence == before.sequence + 1
