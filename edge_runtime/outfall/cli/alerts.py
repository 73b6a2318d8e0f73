"""`outfall alerts`: past and present alerts, from the device."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from msgspec import UNSET

from outfall.cli import show, show_json
from outfall.cli.arguments import add_replay, add_site, site_time
from outfall.client import past
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.queries import END_OF_TIME
from outfall.site import Site, load_site
from outfall.times import parse_time, roughly


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_replay(parser)
    parser.add_argument("--from", dest="since", metavar="TIME", help="leave out those that had ended before then")
    parser.add_argument("--until", metavar="TIME", help="leave out those that were raised after then")
    parser.add_argument("--json", action="store_true", help="a line for each change, with the published fields")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    start = max(site_time(arguments.since, site, "--from") - 1, 0) if arguments.since else 0
    end = min(site_time(arguments.until, site, "--until"), END_OF_TIME) if arguments.until else END_OF_TIME
    if start > end:
        raise OutfallError("--until is before --from; swap them")
    with Session(site, replay=arguments.replay) as session:
        if arguments.json:
            for change in past.changes(session, start, end):
                show_json(change)
            return
        occurrences = sorted(past.alerts(session, start, end), key=lambda one: one.raised)
    for occurrence in occurrences:
        for line in _story(site, occurrence):
            show(line)
    if not occurrences:
        show(f"{site.name} has no alerts{' from that time' * bool(arguments.since or arguments.until)}")


def _story(site: Site, occurrence: past.Occurrence) -> Iterator[str]:
    last, ended = occurrence.last, occurrence.ended
    length = "ACTIVE" if ended is None else f"lasted {roughly(max(ended - occurrence.raised, 0))}"
    facts = [length] * occurrence.was_raised + [last.state.replace("_", " ")] * (last.state != "normal")
    summary = ", ".join(facts).replace("returned", "unacknowledged") or "never raised"
    yield f"{site.local(occurrence.raised)}  {occurrence.severity.upper()} {last.key} ({summary})  id {last.id}"
    yield f"    {last.message.removeprefix('Ended: ')}"
    for change, deed in occurrence.deeds():
        verdict = "" if change.real is UNSET else "judged it real" if change.real else "judged it a false alarm"
        said = " and ".join(filter(None, (deed, verdict))) or "noted"
        note = f": {change.note}" if change.note else ""
        yield f"    {site.local(parse_time(change.time))}  {change.by or 'someone'} {said}{note}"
