"""`outfall report`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import msgspec
from msgspec.structs import replace

from outfall.cli import show
from outfall.cli.arguments import add_output, add_replay, add_sites, given_sites
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.site import Site
from outfall_training.compliance import write_permits
from outfall_training.monthly.record import MonthRecord, fetch_month
from outfall_training.monthly.sections import month_sections
from outfall_training.outputs import check_folder
from outfall_training.report.page import write_report
from outfall_training.report.parts import Note, Section

_SITES_AT_ONCE = 8


def add_arguments(parser: ArgumentParser) -> None:
    add_sites(parser)
    add_replay(parser)
    add_output(parser, "DIR")
    parser.add_argument("--month", type=_month, required=True, metavar="YYYY-MM", help="it may be the current one")


def run(arguments: Namespace) -> None:
    sites, folder = given_sites(arguments), arguments.output
    check_folder(folder)
    if twice := [site.name for site in sites if sum(one.name == site.name for one in sites) > 1]:
        raise OutfallError(f"two site files are both the site {twice[0]!r}; give each its own name")
    with ThreadPoolExecutor(_SITES_AT_ONCE) as pool:
        answers = dict(zip((site.name for site in sites), pool.map(partial(_fetch, arguments), sites), strict=True))
    records = {name: one for name, one in answers.items() if isinstance(one, MonthRecord)}
    failures = {name: one for name, one in answers.items() if isinstance(one, str)}
    if not records:
        raise OutfallError("; ".join(failures.values()))

    reviews = {name: month_sections(record) for name, record in records.items()}
    windows = [(name, figure) for name, record in records.items() for figure in record.closed_windows]
    write_permits(
        folder / "permits.csv", [one for _, one in windows], [name for name, _ in windows] if sites[1:] else None
    )
    figures = {name: {key: section.figures for key, section in review.items()} for name, review in reviews.items()}
    summary = {"schema": 1, "month": f"{arguments.month:%Y-%m}", "sites": figures, "missing": failures}
    (folder / "summary.json").write_bytes(msgspec.json.format(msgspec.json.encode(summary)))
    if sites[1:]:
        sections = [
            Section(name, [Note(f"Not in this report: {why}", True, verdict=True)]) for name, why in failures.items()
        ]
        sections += [_as_one(records[name].site, review) for name, review in reviews.items()]
    else:
        sections = [section for section in reviews[sites[0].name].values() if section.parts]
    subject = f"{len(sites)} sites" if sites[1:] else sites[0].name
    write_report(folder / "report.html", f"{arguments.month:%B %Y} at {subject}", sections, sites[0].zone)
    for section in sections:
        for note in (part for part in section.parts if isinstance(part, Note) and part.verdict):
            show(f"{section.title}: {note.text}")
    print(f"Wrote {folder / 'report.html'}, with permits.csv and summary.json")
    if failures:
        raise OutfallError(f"the report lacks {', '.join(failures)}; see `outfall status`")


def _month(text: str) -> date:
    try:
        month = date.fromisoformat(f"{text}-01")
    except ValueError:
        month = date.min
    if not 1971 <= month.year <= 9000:
        raise ArgumentTypeError(f"{text!r} is not a month; write it like 2026-03")
    return month


def _fetch(arguments: Namespace, site: Site) -> MonthRecord | str:
    """The record, or why there is none."""
    try:
        with Session(site, replay=arguments.replay) as session:
            return fetch_month(session, arguments.month)
    except OutfallError as error:
        return str(error)


def _as_one(site: Site, review: dict[str, Section]) -> Section:
    """A fleet's verdict has each site's permits and troubles. The rest stays with the site."""
    parts = [
        replace(part, verdict=key == "permits" or part.warning) if isinstance(part, Note) and part.verdict else part
        for key, section in review.items()
        for part in section.parts
    ]
    return Section(site.name, parts, timezone=site.timezone)
