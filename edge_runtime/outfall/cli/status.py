"""`outfall status`. It exits 0 only if every site is online and can see."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec

from outfall.cli.arguments import add_replay, add_site
from outfall.cli.operating import show
from outfall.client.session import Session
from outfall.client.watching import alert_line
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Status, decode
from outfall.protocol.requests import AuditEntry, ShowAudit
from outfall.site import Site, load_site, site_files
from outfall.times import SECOND, parse_time, roughly

_MISSED_HEARTBEATS = 4
_SITES_AT_ONCE = 16
_QUIET_S, _LONGEST_LISTEN_S = 0.5, 10  # only a pause shows that the last retained alert has come


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    add_replay(parser)
    parser.add_argument("--tags", action="store_true", help="list every tag, not only those with a fault")
    parser.add_argument("--audit", action="store_true", help="also show who did what")


def run(arguments: Namespace) -> int:
    sites = [load_site(path) for path in site_files(arguments.site)]
    all_well = True
    with ThreadPoolExecutor(_SITES_AT_ONCE) as pool:
        for is_well, lines in pool.map(partial(_examine, arguments), sites):
            all_well &= is_well
            for line in lines:
                show(line)
    if not all_well:
        raise OutfallError("not every site is online and able to see")
    return 0


def _examine(arguments: Namespace, site: Site) -> tuple[bool, list[str]]:
    try:
        with Session(site, replay=arguments.replay) as session:
            if (status := session.status()) is None:
                advice = "start `outfall run`, and give --replay to both commands or to neither"
                return False, [f"{site.name}: UNKNOWN; the broker has no status from it; {advice}"]
            trouble = _trouble(status)
            lines = [f"{site.name}: {trouble or f'online, {status.health}'}"]
            details = [*_models(status), *([] if trouble else _inputs(status, arguments.tags)), *_alerts(session)]
            if arguments.audit and not trouble:
                entries = msgspec.convert(session.request(ShowAudit()).data, list[AuditEntry])
                details += [f"{e.time}  {e.by}: {e.action}{'' if e.ok else ' (refused)'}: {e.message}" for e in entries]
    except OutfallError as error:
        return False, [f"{site.name}: UNKNOWN; {error}"]
    return not trouble and status.health != "blind", lines + [f"  {line}" for line in details]


def _trouble(status: Status) -> str | None:
    if status.state == "offline" or status.time is None or status.heartbeat_s is None:
        return "OFFLINE"
    try:
        age = time.time() * SECOND - parse_time(status.time)
    except ValueError:
        raise OutfallError("the time in its status cannot be read") from None
    if age > _MISSED_HEARTBEATS * status.heartbeat_s * SECOND:
        return f"SILENT for {roughly(age)}, or its clock is behind"
    return None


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


def _alerts(session: Session) -> list[str]:
    session.subscribe(session.topics.under("alerts"))
    alerts, deadline = {}, time.monotonic() + _LONGEST_LISTEN_S
    while time.monotonic() < deadline and (message := session.receive(_QUIET_S)):
        if alert := decode(message.payload, Alert):
            alerts[alert.key] = alert
    return [alert_line(alert) for alert in alerts.values() if alert.state != "normal"]
