"""`outfall status` and `outfall watch`: a site's view, as lines for a person or a script."""

import re
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Thread

from msgspec import Struct

from outfall.cli import show, show_json
from outfall.cli.arguments import add_replay, add_sites, duration, given_sites
from outfall.client.pages import running_site
from outfall.client.session import Session
from outfall.client.view import SiteView, Standing, snapshot
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Estimate, NotifierStatus, PermitFigure, Status
from outfall.protocol.requests import AuditEntry
from outfall.site import Site
from outfall.site.settings import changes, settings_id
from outfall.times import SECOND, parse_time, roughly, to_datetime

_SITES_AT_ONCE = 16
_RETRY_S = 5
_BRIEFLY_S = 3
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


class SiteStatus(Struct):
    """A line of `status --json`."""

    site: str
    standing: Standing
    summary: str
    age_s: float | None = None  # of the status
    alarms: list[Alert] = []
    unlisted_alarms: int | None = None  # null if that cannot be known
    unreadable: list[str] = []  # the topics of alerts that cannot be read
    status: Status | None = None
    audit: list[AuditEntry] = []
    notifier_standing: str | None = None  # null if the site has no notifier
    notifier: NotifierStatus | None = None
    differences: list[str] = []  # from the settings that the device runs to the site file's

    @property
    def can_see(self) -> bool:
        return self.standing in ("ok", "degraded")


def add_status_arguments(parser: ArgumentParser) -> None:
    add_sites(parser)
    add_replay(parser)
    parser.add_argument("--tags", action="store_true", help="list every tag, not only those with a fault")
    parser.add_argument("--audit", action="store_true", help="also show who did what")
    parser.add_argument("--json", action="store_true", help="a line of JSON for each site")


def run_status(arguments: Namespace) -> None:
    sites, all_can_see = given_sites(arguments), True
    with ThreadPoolExecutor(_SITES_AT_ONCE) as pool:
        for site, found in zip(sites, pool.map(partial(_look_at, arguments), sites), strict=True):
            all_can_see &= found.can_see
            if arguments.json:
                show_json(found)
                continue
            for line in f"{site.name}: {found.summary}", *(f"  {one}" for one in _details(found, arguments.tags)):
                show(_UTC_TIME.sub(partial(_local_time, site), line))
    if not all_can_see:
        raise OutfallError("not every site is online and able to see")


def add_watch_arguments(parser: ArgumentParser) -> None:
    add_sites(parser)
    add_replay(parser)
    parser.add_argument("--alerts", action="store_true", help="leave the predictions out")
    parser.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="default: until Ctrl-C")


def run_watch(arguments: Namespace) -> None:
    sites = given_sites(arguments)
    deadline = time.monotonic() + (inf if arguments.length is None else arguments.length / SECOND)
    if len(sites) == 1:
        for line in _watch(arguments, sites[0], deadline):
            show(line)
        return
    lines = SimpleQueue[str]()
    for site in sites:
        Thread(target=_watch_among_others, args=(arguments, site, deadline, lines), daemon=True).start()
    while (left := deadline - time.monotonic()) > 0 or not lines.empty():
        with suppress(Empty):
            show(lines.get(timeout=min(max(left, 0), 1)))


def _watch(arguments: Namespace, site: Site, deadline: float) -> Iterator[str]:
    view, shown = SiteView(site, replay=arguments.replay), ""
    with Session(site, replay=arguments.replay) as session:
        view.subscribe(session, *([] if arguments.alerts else ["predictions"]))
        while (left := deadline - time.monotonic()) > 0:
            delivery = session.receive(min(left, 1))
            for name, message in view.take(delivery) if delivery else ():
                if isinstance(message, Alert | Estimate):
                    yield _alert_line(message) if isinstance(message, Alert) else _estimate_line(name, message)
            if (view.status or not delivery) and (condition := _condition(view)) != shown:
                yield (shown := condition)


def _watch_among_others(arguments: Namespace, site: Site, deadline: float, lines: SimpleQueue[str]) -> None:
    """A broker that cannot be reached is tried again, and does not end the watch on the other sites."""
    failure = ""
    while time.monotonic() < deadline:
        try:
            for line in _watch(arguments, site, deadline):
                lines.put(f"{site.name}: {line}")
        except OutfallError as error:
            if failure != (failure := str(error)):
                lines.put(f"{site.name}: UNKNOWN; {failure}")
            time.sleep(_RETRY_S)


def _look_at(arguments: Namespace, site: Site) -> SiteStatus:
    try:
        with Session(site, replay=arguments.replay) as session:
            view = snapshot(session)
            return SiteStatus(
                site.name, view.standing, _headline(view), view.age_s, view.alarms, view.unlisted_alarms,
                sorted(view.unreadable), view.status, session.audit_trail() if arguments.audit and view.is_live else [],
                view.notifier_standing if view.notifier or site.notify else None, view.notifier,
                _differences(session, view),
            )  # fmt: skip
    except OutfallError as error:
        return SiteStatus(site.name, "no link", f"UNKNOWN; {error}")


def _details(found: SiteStatus, every_tag: bool) -> Iterator[str]:
    yield from map(_alert_line, found.alarms)
    yield from (f"problem: an alert cannot be read on {topic}" for topic in found.unreadable)
    yield from _notifier(found.notifier, found.notifier_standing)
    if found.status:
        is_live = found.can_see or found.standing == "blind"
        yield from map(_permit_line, found.status.permits) if is_live else ()
        yield from _models(found.status)
        yield from _settings(found.status, found.differences)
        yield from _inputs(found.status, every_tag) if is_live else ()
    for entry in found.audit:
        yield f"{entry.time}  {entry.by}: {entry.action if entry.ok else f'{entry.action} (refused)'}: {entry.message}"


def _headline(view: SiteView) -> str:
    match view.standing:
        case "no link":
            return "UNKNOWN; the link to the broker is down"
        case "no status":
            advice = "start `outfall run`, and give --replay to both commands or to neither"
            return f"UNKNOWN; the broker has no status from it; {advice}"
        case "offline":
            return "OFFLINE"
        case "silent":
            return "SILENT" if view.age_s is None else f"SILENT for {roughly(view.age_s * SECOND)}"
    alarms = _alarm_counts(view)
    return f"online, {alarms}; its health is {view.standing}" if alarms else f"online, {view.standing}"


def _alarm_counts(view: SiteView) -> str:
    counts = Counter(
        "ACTIVE" if alert.is_annunciated else "ended unacknowledged" if alert.state == "returned" else "set aside"
        for alert in view.alarms
    )
    counts += Counter({"unreadable": len(view.unreadable), "not listed": view.unlisted_alarms or 0})
    parts = [f"{count} alarm{'s' * (count > 1)} {state}" for state, count in counts.items()]
    if view.unlisted_alarms is None:
        parts.append("alarms UNCONFIRMED until the device's Outfall is upgraded")
    return ", ".join(parts)


def _condition(view: SiteView) -> str:
    if view.status and view.is_live:
        return f"{view.site.name} is {_headline(view)}, with model {view.status.model}"
    outages = {"no link": "THE LINK TO THE BROKER IS DOWN", "offline": f"{view.site.name} is offline"}
    return outages.get(view.standing, "THE DEVICE IS SILENT" if view.status else "THE DEVICE HAS SENT NO STATUS YET")


def _local_time(site: Site, found: re.Match[str]) -> str:
    try:
        return f"{to_datetime(parse_time(found[0]), site.zone):%Y-%m-%d %H:%M:%S %Z}"
    except (ValueError, OverflowError):
        return found[0]


def _alert_line(alert: Alert) -> str:
    label = alert.severity.upper() if alert.active else "over"
    return f"{alert.time}  {label} {alert.key} ({alert.state.replace('_', ' ')}): {alert.message}"


def _estimate_line(name: str, estimate: Estimate) -> str:
    if estimate.value is None:
        return f"{estimate.time}  {name} is unknown: {estimate.reason}"
    line = f"{estimate.time}  {name} = {estimate.value:.4g} {estimate.unit}".rstrip()
    if estimate.low is not None and estimate.high is not None:
        line += f" ({estimate.low:.4g} to {estimate.high:.4g})"
    return f"{line}, degraded: {estimate.reason}" if estimate.degraded else line


def _notifier(notifier: NotifierStatus | None, standing: str | None) -> Iterator[str]:
    if notifier is None:
        if standing:
            yield "notifier: UNKNOWN; the broker has no report from `outfall notify`, so perhaps nobody is being told"
    elif standing in ("offline", "silent"):
        yield f"notifier: {standing.upper()} since {notifier.time}, so nobody is being told"
    else:
        yield f"notifier: {'ok' if standing == 'ok' else 'FAILING'}, with the rules {', '.join(notifier.rules)}"
        yield from (f"notifier's problem: {problem}" for problem in notifier.problems)
        for name, rule in notifier.rules.items():
            if rule.failure:
                yield f"rule {name} cannot send: {rule.failure}; alarms waiting: {rule.waiting}"


def _permit_line(figure: PermitFigure) -> str:
    lead = f"limit {figure.limit}, since {figure.start}"
    if figure.value is None:
        return f"{lead}: no figure yet"
    bounds = ", ".join(f"{key} {one:g}" for key, one in (("min", figure.min), ("max", figure.max)) if one is not None)
    amount = "" if figure.statistic == "exceedances" else f"{figure.statistic} {figure.value:g} {figure.unit}".strip()
    samples = f"{figure.samples:,} sample{'s' * (figure.samples != 1)}"
    found = f"{amount} from {samples} ({bounds})" if amount else f"{samples} ({bounds})"
    return f"{lead}: " + "; ".join(
        filter(None, (found, "PAST THE LIMIT so far" * bool(figure.breached), figure.remark))
    )


def _models(status: Status) -> Iterator[str]:
    line = f"model: active {status.model or 'none'}"
    if models := status.models:
        yield f"{line}, previous {models.previous or 'none'}, shadow {models.shadow or 'none'}"
        for name, errors in models.rmse.items():
            yield f"RMSE of {name}: " + ", ".join(f"{role} {error:.4g}" for role, error in errors.items())
    else:
        yield line


def _differences(session: Session, view: SiteView) -> list[str]:
    """From the settings that the device runs to those of the site file."""
    if view.status is None or view.status.settings in (None, settings_id(view.site)):
        return []
    if view.is_live:
        with suppress(OutfallError):  # a login may have no right to ask
            return changes(running_site(session, _BRIEFLY_S), view.site)
    return ["the device cannot be asked where"]


def _settings(status: Status, differences: list[str]) -> Iterator[str]:
    yield from (f"learning {name}: {learning}" for name, learning in status.learning.items())
    if status.on_probation:
        yield "settings: newly flashed, and undone if the device cannot see with them"
    if differences:
        yield "settings: this site file differs from what the device runs, which `outfall pull -o FILE.toml` fetches"
        yield from (f"  {line}" for line in differences)


def _inputs(status: Status, every_tag: bool) -> Iterator[str]:
    step = f"last step {status.last_step}" if status.last_step else "no step yet"
    yield f"messages: {status.received:,} received, {status.rejected:,} rejected; {step}"
    yield from (f"problem: {problem}" for problem in status.problems)
    yield from (f"rejected on {topic}: {r.count}, last because {r.last}" for topic, r in status.rejections.items())
    for name, tag in status.tags.items():
        if every_tag or tag.state != "ok":
            value = "" if tag.value is None else f", {tag.value:.4g}"
            age = "never heard" if tag.age_s is None else f"heard {roughly(tag.age_s * SECOND)} ago"
            yield f"tag {name}: {tag.state}{value}, {age}"
