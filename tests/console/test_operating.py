"""An operator in a real browser, with the real service behind a broker that has logins and an access list."""

import re
import signal
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from selenium.webdriver import ActionChains, Keys

from outfall.client.labs import typed_result, withdrawal
from outfall.client.session import Session
from outfall.console import serve_console
from outfall.protocol.requests import Shelve
from outfall.times import HOUR
from tests.rig import Device, Gateway, wait_until

FLOW = {"within": ".alert", "having": "limit/flow_permit"}


@pytest.fixture(scope="module")
def works(guarded, trained):
    """Its flow went over the limit, and then further, before the console started. The console's login cannot act."""
    with ExitStack() as stack:
        gateway, hear = Gateway(guarded.hear), guarded.hear
        stack.callback(gateway.close)
        device = Device(guarded.path, guarded.folder / "state", trained.model).start()
        stack.callback(device.kill)
        hear.expect("status", health="ok")
        gateway.overrides["flow"] = 160
        hear.expect("alerts/limit/flow_permit", active=True)
        gateway.overrides["flow"] = 230
        for _ in range(5):  # steps
            hear.next("predictions/cod_now")
        address = stack.enter_context(serve_console([guarded.site_as("display")]))
        session = stack.enter_context(Session(guarded.site_as("anna")))
        yield SimpleNamespace(address=address, gateway=gateway, hear=hear, device=device, session=session)


@pytest.fixture
def breach(works):
    """The flow's alarm, unacknowledged."""
    works.session.request(Shelve("limit/flow_permit", 60))
    works.session.request(Shelve("limit/flow_permit", 0))


@pytest.fixture
def corrected(works):
    """A lab result of >48, and the two alarms that ended when it was corrected."""
    site, sampled, since = works.session.site, round(time.time() * 1000) - HOUR, len(works.hear.heard)
    for value, was, state in ("480", None, "unacknowledged"), (">48", 480, "returned"):
        works.session.request(typed_result(site, "cod", value, sampled, was))
        for limit in "cod_permit", "cod_action":
            works.hear.expect(f"alerts/limit/{limit}", since=since, state=state)
    yield
    works.session.request(withdrawal(site, "cod", sampled))


@contextmanager
def frozen(device):
    device.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        device.process.send_signal(signal.SIGCONT)


def done_by(works, name, action):
    return [entry.message for entry in works.session.audit_trail() if (entry.by, entry.action) == (name, action)]


def test_started_in_the_middle_of_a_breach_it_shows_the_past_and_the_present(works, breach, page):
    page.open(works.address)
    flow = [value for _, value, *_ in page.chart("flow")["line"] if value is not None]
    assert min(flow) < 110 and max(flow) == 230
    assert page.chart("flow")["levels"] == [["max 150", 150]]
    assert page.chart("cod")["line"] and page.chart("outlet")["line"]
    assert "s ago" in page.sees(".trend .reading", "230")
    assert not page.read(".banner, .trend + .lack, .lack + .cards")
    page.press("above its maximum", **FLOW)
    page.sees(".evidence", "The probe measured")
    page.sees(".evidence", "The maximum is 150.")
    page.sees(".turns", "Raised as an alarm")
    assert max(value or 0 for _, value, *_ in page.chart("flow")["line"]) == 230
    page.press("Permits")
    assert "80 past the maximum" in page.sees(".permit.breached", "flow_permit")


def test_an_alarm_is_acknowledged_once_by_name_and_only_when_the_device_confirms(works, breach, page):
    page.open(works.address)
    page.press("Acknowledge", **FLOW)
    page.submit(name="anna", password="wrong")
    page.sees("dialog .problem", "does not take that name and password")
    with frozen(works.device):
        page.submit(password="anna-secret")
        page.sees("#outcome", "Waiting for works")
        ActionChains(page.browser).double_click(page.find("Acknowledge", **FLOW)).perform()
        assert "Not acknowledged" in page.sees(".alert", "limit/flow_permit")
        assert "Confirmed" not in page.sees("#outcome")
    page.sees("#outcome", "Confirmed by works")
    page.sees(".alert", "Acknowledged by anna")
    assert len(done_by(works, "anna", "ack")) == 1


def test_ended_alarms_are_acknowledged_all_at_once_and_an_active_one_is_left(works, breach, corrected, page):
    page.open(works.address)
    page.sign_in("anna", "anna-secret")
    since = len(works.hear.heard)
    page.press("Acknowledge all")
    page.sees("#outcome", "Confirmed by works")
    for limit in "cod_permit", "cod_action":
        works.hear.expect(f"alerts/limit/{limit}", since=since, state="normal", by="anna")
    wait_until(lambda: not {"limit/cod_permit", "limit/cod_action"} & set(page.read(".alert .name")))
    assert "Not acknowledged" in page.sees(".alert", "limit/flow_permit")


def test_an_alarm_is_shelved_by_keyboard_and_still_shows_that_it_is_active(works, breach, page):
    page.open(works.address)
    page.sign_in("anna", "anna-secret")
    button = page.find("Shelve", **FLOW)
    for _ in range(30):
        if page.browser.switch_to.active_element != button:
            ActionChains(page.browser).send_keys(Keys.TAB).perform()
    ActionChains(page.browser).send_keys(Keys.ENTER).perform()
    page.sees("dialog", "Shelve limit/flow_permit")
    ActionChains(page.browser).send_keys(Keys.DOWN, Keys.TAB, "meter <b>fouled</b>", Keys.ENTER, Keys.ENTER).perform()
    page.sees(".alert", "Still active. Shelved by anna until")
    wait_until(lambda: not page.read("dialog"))
    assert "No active alarms" not in page.sees("main")
    page.press("Bring back", **FLOW)
    page.sees("#outcome", "back in service")
    page.press("above its maximum", **FLOW)
    assert "by anna" in page.sees(".turns li", "“meter <b>fouled</b>”")
    page.sees(".turns li", "Back in service by anna")
    assert len(done_by(works, "anna", "shelve")) == 2


def test_a_past_event_is_found_by_kind_and_judged(works, page):
    page.open(f"{works.address}#past")
    works.gateway.overrides["cond"] = 140
    event = works.hear.next("alerts/event/outlet", active=True)
    del works.gateway.overrides["cond"]
    page.sign_in("display", "display-secret")
    page.fill(".filters", kind="event")
    wait_until(lambda: set(page.read(".alert .name")) == {"event/outlet"})
    page.fill(".filters", until="2020-01-01")
    page.sees("main", "Nothing of this kind")
    page.browser.get(f"{works.address}#story?site=works&id={event['id']}")
    page.sees(".evidence", "cond rose from")
    assert page.chart("outlet")["levels"][0][0].startswith("alarms above") and page.chart("cond")["line"]
    page.press("Judge")
    page.submit(verdict="real")
    page.sees("dialog .problem", "Not done.")
    page.press("Cancel")
    page.press("Sign out")
    page.sign_in("anna", "anna-secret")
    page.press("Judge")
    page.submit(verdict="false", note="probe was cleaned")
    assert "by anna" in page.sees(".turns li", "udged a false alarm")
    page.sees(".turns li", "probe was cleaned")
    page.sees(".alert", "False alarm")


def test_a_lab_result_is_entered_refused_corrected_and_withdrawn(works, page):
    page.open(f"{works.address}#lab", width=360)
    page.sign_in("anna", "anna-secret")
    sampled = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() - 600))
    page.press("Enter a result")
    page.submit(value="lots", sampled=sampled)
    page.sees("dialog .problem", "Not done. 'lots' is not a result")
    page.submit(value="480", sampled="2099-01-01T08:00")
    page.sees("dialog .problem", "Not done. Works refused: cod cannot have been sampled")
    page.submit(sampled=sampled)
    assert "entered by anna" in page.sees(".result", "cod 480")
    works.hear.expect("alerts/limit/cod_permit", active=True)
    page.sees("#outcome", "Confirmed")
    page.press("Permits")
    page.sees(".permit.warning .badge.warning", "▲ Past it")
    assert "1 above 125\n" in page.sees(".permit", "1 of 3 allowed")
    assert re.search(r"last value 1\d min ago", page.sees(".permit", "cod_year"))
    page.press("cod", ".permit", "cod_year")
    page.sees("[aria-pressed=true]", "Month")
    page.press("Lab", "nav")
    page.press("Correct")
    page.submit(value="48", note="a zero too many")
    page.sees("#outcome", "(it was 480)")
    page.sees(".result", "cod 48\n")
    page.press("Permits")
    assert "48" in page.sees(".permit", "cod_year")
    page.press("Now")
    assert [value for _, value, *_ in page.chart("cod")["lab"]] == [48]
    page.press("Lab", "nav")
    page.press("Withdraw")
    page.submit()
    page.sees("main", "No results")
    page.browser.get(f"{works.address}#past?kind=actions")
    assert "anna" in page.sees(".action", "a zero too many")


def test_maintenance_is_started_once_though_it_is_tried_again_and_is_ended(works, page, monkeypatch):
    page.open(f"{works.address}#sensors")
    page.sign_in("anna", "anna-secret")
    page.press("nh4")
    page.press("Start maintenance")
    with frozen(works.device), monkeypatch.context() as patch:
        patch.setattr("outfall.console.actions.CONFIRM_WITHIN_S", 0.5)
        page.submit(seconds="900")
        assert "No answer came from works" in page.sees("dialog .problem", "Not confirmed")
    works.hear.next("predictions/cod_now", lambda estimate: "maintenance" in (estimate["reason"] or ""))
    page.submit()  # the device has done the first try by now
    page.sees("#outcome", "nh4 is in maintenance until")
    assert len(done_by(works, "anna", "maintain")) == 1
    page.press("End maintenance")
    wait_until(lambda: len(done_by(works, "anna", "maintain")) == 2)
    works.hear.next("predictions/cod_now", lambda estimate: "maintenance" not in (estimate["reason"] or ""))


def test_the_brokers_access_list_refuses_every_action_of_a_login_that_may_only_look(works, breach, corrected, page):
    def is_refused(selector="dialog .problem"):
        assert "access list" in page.sees(selector, "Not done.")
        ActionChains(page.browser).send_keys(Keys.ESCAPE).perform()

    page.open(works.address)
    page.sign_in("display", "display-secret")
    page.press("Acknowledge", **FLOW)
    is_refused("#outcome")
    page.press("✕", "#outcome")
    page.press("Acknowledge all")
    is_refused("#outcome")
    page.press("Shelve", **FLOW)
    page.submit()
    is_refused()
    page.browser.get(f"{works.address}#sensor?series=tags/ph")
    page.press("Start maintenance")
    page.submit()
    is_refused()
    page.press("Lab", "nav")
    page.press("Enter a result")
    page.submit(value="5", sampled="2026-01-01T08:00")
    is_refused()
    page.press("Correct")
    page.sees("dialog", "stands at >48.")
    page.submit(value="5")
    is_refused()
    page.press("Withdraw")
    page.submit()
    is_refused()
    page.sees(".result", "cod >48\n")
    assert not [entry for entry in works.session.audit_trail() if entry.by == "display"]


def test_a_silent_sensor_shows_its_age_and_gets_no_new_points(works, page):
    page.open(f"{works.address}#sensor?series=tags/ph")
    works.gateway.overrides["ph"] = None
    silent_from = time.time() * 1000
    page.sees(".trend .doubt", "Stale")
    assert page.sees(".trend .reading").split()[:2] == ["–", "last"]  # noqa: RUF001
    line = wait_until(lambda: (drawn := page.chart("ph")["line"])[-1][1] is None and drawn)
    assert max(moment for moment, value, *_ in line if value is not None) < silent_from + 500
    page.press("Sensors", "nav")
    assert "Stale" in page.sees(".tag:first-child", "ph")
    del works.gateway.overrides["ph"]


def test_every_view_fits_360_pixels_with_buttons_for_a_thumb(works, breach, page):
    page.open(works.address, width=360)
    story = page.find("above its maximum", **FLOW).get_attribute("hash")
    views = {"#now": "canvas", story: "canvas", "#permits": ".gauge", "#sensors": ".tag", "#past": ".alert"}
    for view, last in (views | {"#lab": ".filters", "#sites": ".site"}).items():
        page.browser.get(works.address + view)
        wait_until(lambda last=last: page.read(f"main {last}"))
        faults = page.run("""return [...document.querySelectorAll("body *:not(trend-chart *)")].filter((e) => {
            const box = e.getBoundingClientRect();
            const scrolls = e.scrollHeight > e.clientHeight && /auto|scroll/.test(getComputedStyle(e).overflowY);
            return box.right > 360 || scrolls || (e.matches("button, nav a, select, input") && box.height < 44);
        }).map((e) => e.outerHTML)""")
        assert faults == [], view


def test_a_login_that_may_not_ask_gets_a_live_page_that_says_what_it_lacks(works, guarded, breach, page):
    with serve_console([guarded.site_as("reader")]) as address:
        page.open(address)
        assert "queries" in page.sees(".lack", "only what the console has heard")
        assert page.chart("cod")["line"]
        page.sees(".trend .reading", "230")
        page.press("above its maximum", **FLOW)
        page.sees(".evidence", "The maximum is 150.")
        page.sees(".lack", "earlier changes cannot be shown")
