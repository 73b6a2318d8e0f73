"""How a site stands now: whether it can be trusted, its alarms, and each newest value with its age."""

from collections.abc import Iterator

from msgspec import Struct

from outfall.console.feed import Feed
from outfall.console.wording import in_local_time
from outfall.protocol.messages import Alert, AlertState, Estimate, Kind, Severity, TagStatus
from outfall.site import Site
from outfall.times import SECOND, roughly

_SLACK = 3 * SECOND


class Alarm(Struct):
    """An alert as it is listed, past or present."""

    id: str
    key: str
    kind: Kind
    severity: Severity
    state: AlertState
    active: bool
    message: str
    raised: str
    time: str  # of its last change, which its figures are as of
    shelved_until: str | None
    by: str | None  # who put it in this state
    ended: int | None = None
    real: bool | None = None


class Summary(Struct):
    name: str
    timezone: str
    now: int
    replay: bool
    standing: str
    is_live: bool  # if not, all that is shown is only the last that was heard
    why: list[str]
    status_age_s: float | None
    alarms: list[Alarm]
    lists_every_alarm: bool
    permits_breached: int
    changes: int  # rises when the past has changed

    @property
    def is_watched(self) -> bool:
        return self.is_live and self.standing != "blind"

    @property
    def urgency(self) -> tuple[bool, ...]:
        """Sorts the site that most needs a person last."""

        def has(severity: Severity, *states: AlertState) -> bool:
            return any(one.severity == severity and one.state in states for one in self.alarms)

        return (
            has("alarm", "unacknowledged"),
            not self.is_watched,
            has("alarm", "acknowledged"),
            has("warning", "unacknowledged"),
            any(one.active for one in self.alarms) or self.permits_breached > 0,
            self.standing != "ok",
            bool(self.alarms),
        )


class Value(Struct):
    """The newest of a series."""

    series: str
    name: str
    title: str
    kind: str  # prediction, score, probe or lab
    unit: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    age_s: float | None = None
    doubt: str = ""  # why it cannot be taken as it stands
    is_old: bool = False
    chances: dict[str, float] = {}


def summary_of(feed: Feed, name: str) -> Summary:
    view, (standing, why) = feed.view, _standing(feed)
    return Summary(
        name=name,
        timezone=feed.site.timezone,
        now=feed.now,
        replay=feed.replay,
        standing=standing,
        is_live=view.is_live,
        why=[in_local_time(feed.site, reason) for reason in why],
        status_age_s=feed.status_age_s,
        alarms=[listed(feed.site, alert, _operator(feed, alert)) for alert in view.alarms],
        lists_every_alarm=view.unlisted_alarms == 0 and not view.unreadable,
        permits_breached=sum(bool(one.breached) for one in feed.status.permits) if feed.status else 0,
        changes=feed.alert_changes + feed.lab_changes,
    )


def listed(site: Site, alert: Alert, by: str | None) -> Alarm:
    return Alarm(
        id=alert.id,
        key=alert.key,
        kind=alert.kind,
        severity=alert.severity,
        state=alert.state,
        active=alert.active,
        message=in_local_time(site, alert.message),
        raised=alert.raised,
        time=alert.time,
        shelved_until=alert.shelved_until,
        by=by,
    )


def values_of(feed: Feed) -> Iterator[Value]:
    site = feed.site
    for name, prediction in site.predictions.items():
        title = site.title(prediction.target) + (f" in {roughly(prediction.horizon)}" if prediction.horizon else "")
        yield _stepped(feed, Value(f"predictions/{name}", name, title, "prediction", site.tags[prediction.target].unit))
    for name in site.detectors:
        yield _stepped(feed, Value(f"detections/{name}", name, name, "score"))
    for name, tag in site.tags.items():
        value = Value(f"tags/{name}", name, site.title(name), "lab" if tag.is_lab else "probe", tag.unit)
        yield _measured(feed, value, feed.status.tags.get(name) if feed.status else None)


def _operator(feed: Feed, alert: Alert) -> str | None:
    """A later change, such as a new figure, does not say again who acknowledged or shelved it."""
    change = feed.operated.get(alert.key, alert)
    return change.by if (change.id, change.state) == (alert.id, alert.state) else alert.by


def _standing(feed: Feed) -> tuple[str, list[str]]:
    """The banner's word, and the reasons for it."""
    view = feed.view
    match standing := view.standing:
        case "no link":
            return standing, [feed.link_error]
        case "no status":
            return standing, ["The broker has no status from this device. Is it running, under this site name?"]
        case "offline":
            return standing, ["The device has stopped or has lost the broker."]
        case "silent" if (age := view.age_s) is not None:
            return "old data", [f"The device's last status is {roughly(round(age) * SECOND)} old."]
        case "silent":
            return "old data", ["The age of the broker's stored status cannot be told; waiting for the next one."]
    gaps = [f"An alert cannot be shown: {topic}" for topic in sorted(view.unreadable)[:5]]
    if (unlisted := view.unlisted_alarms) is None:
        gaps.append("The list of alarms is unconfirmed until the device's Outfall is upgraded.")
    elif unlisted:
        gaps.append(f"{unlisted} more alarms, of lower priority, are not listed.")
    problems = [*(view.status.problems if view.status else ()), *gaps]
    if standing == "blind":
        return standing, ["The device is running but cannot see the plant.", *problems]
    return "degraded" if gaps else standing, problems


def _stepped(feed: Feed, value: Value) -> Value:
    if not (points := feed.points.get(value.series)):
        value.doubt = "Nothing yet"
        return value
    made, value.value, value.low, value.high = points[-1]
    age = max(feed.now - made, 0)
    value.age_s = age / SECOND
    value.is_old = age > 2 * feed.site.step + _SLACK or not feed.view.is_live
    value.doubt = "No answer" if value.value is None else ""
    if isinstance(estimate := feed.latest.get(value.series), Estimate):
        value.chances = estimate.chances
        value.doubt = ": ".join(filter(None, (value.doubt or "Less sure" * estimate.degraded, estimate.reason)))
    return value


def _measured(feed: Feed, value: Value, reading: TagStatus | None) -> Value:
    if reading is None:
        value.doubt = "Not reported"
        return value
    value.value, value.is_old = reading.value, not feed.view.is_live
    if reading.state != "ok":
        value.doubt = reading.state.capitalize()
    if reading.age_s is not None and (since_s := feed.status_age_s) is not None:
        value.age_s = reading.age_s + (0 if feed.replay else since_s)
    return value
