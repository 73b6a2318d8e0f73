"""`outfall status` and `outfall watch`: a site's view, as lines for a person."""

import re
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf

from outfall.cli import show
from outfall.cli.arguments import add_replay, add_site, duration
from outfall.client.session import Session
from outfall.client.view import SiteView, snapshot
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Estimate, Status
from outfall.site import Site, load_site, site_files
from outfall.times import SECOND, parse_time, roughly, to_datetime

_SITES_AT_ONCE = 16
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def add_status_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    add_replay(parser)
    parser.add_argument("--tags", action="store_true", help="list every tag, not only those with a fault")
    parser.add_argument("--audit", action="store_true", help="also show who did what")


def run_status(arguments: Namespace) -> None:
    sites, all_can_see = [load_site(path) for path in site_files(arguments.site)], True
    with ThreadPoolExecutor(_SITES_AT_ONCE) as pool:
        for site, (can_see, lines) in zip(sites, pool.map(partial(_report, arguments), sites), strict=True):
            all_can_see &= can_see
            for lead, line in zip([f"{site.name}: ", *["  "] * len(lines)], lines, strict=False):
                show(lead + _UTC_TIME.sub(partial(_local_time, site), line))
    if not all_can_see:
        raise OutfallError("not every site is online and able to see")


def add_watch_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_replay(parser)
    parser.add_argument("--alerts", action="store_true", help="leave the predictions out")
    parser.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="default: until Ctrl-C")


def run_watch(arguments: Namespace) -> None:
    view, shown = SiteView(load_site(arguments.site), replay=arguments.replay), ""
    with Session(view.site, replay=arguments.replay) as session:
        view.subscribe(session, *([] if arguments.alerts else ["predictions"]))
        deadline = time.monotonic() + (inf if arguments.length is None else arguments.length / SECOND)
        while (left := deadline - time.monotonic()) > 0:
            delivery = session.receive(min(left, 1))
            for name, message in view.take(delivery) if delivery else ():
                if isinstance(message, Alert | Estimate):
                    show(_alert_line(message) if isinstance(message, Alert) else _estimate_line(name, message))
            if (view.status or not delivery) and (condition := _condition(view)) != shown:
                show(shown := condition)


def _report(arguments: Namespace, site: Site) -> tuple[bool, list[str]]:
    """Whether the site is online and can see, and its headline followed by the details."""
    try:
        with Session(site, replay=arguments.replay) as session:
            view = snapshot(session)
            lines = [_headline(view), *map(_alert_line, view.alarms)]
            lines += [f"problem: an alert cannot be read on {topic}" for topic in sorted(view.unreadable)]
            lines += _notifier(view)
            if view.status:
                lines += [*_models(view.status), *(_inputs(view.status, arguments.tags) if view.is_live else ())]
            for entry in session.audit_trail() if arguments.audit and view.is_live else ():
                action = entry.action if entry.ok else f"{entry.action} (refused)"
                lines.append(f"{entry.time}  {entry.by}: {action}: {entry.message}")
            return view.standing in ("ok", "degraded"), lines
    except OutfallError as error:
        return False, [f"UNKNOWN; {error}"]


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


def _notifier(view: SiteView) -> Iterator[str]:
    notifier, standing = view.notifier, view.notifier_standing
    if notifier is None:
        if view.site.notify:
            yield "notifier: UNKNOWN; the broker has no report from `outfall notify`, so perhaps nobody is being told"
    elif standing in ("offline", "silent"):
        yield f"notifier: {standing.upper()} since {notifier.time}, so nobody is being told"
    else:
        yield f"notifier: {'ok' if standing == 'ok' else 'FAILING'}, with the rules {', '.join(notifier.rules)}"
        yield from (f"notifier's problem: {problem}" for problem in notifier.problems)
        for name, rule in notifier.rules.items():
            if rule.failure:
                yield f"rule {name} cannot send: {rule.failure}; alarms waiting: {rule.waiting}"


def _models(status: Status) -> Iterator[str]:
    line = f"model: active {status.model or 'none'}"
    if models := status.models:
        yield f"{line}, previous {models.previous or 'none'}, shadow {models.shadow or 'none'}"
        for name, errors in models.rmse.items():
            yield f"RMSE of {name}: " + ", ".join(f"{role} {error:.4g}" for role, error in errors.items())
    else:
        yield line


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
