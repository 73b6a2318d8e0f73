"""`outfall lab`."""

from argparse import ArgumentParser, Namespace
from math import isfinite
from pathlib import Path

from outfall.cli import import_workstation
from outfall.cli.arguments import site_time
from outfall.cli.operating import add_operator_arguments, ask
from outfall.errors import OutfallError, suggest
from outfall.protocol.requests import MOST_RESULTS_AT_ONCE, EnteredResult, EnterResults
from outfall.site import Site, load_site
from outfall.times import format_time
from outfall.values import parse_value


def add_arguments(parser: ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("tag", metavar="TAG|FILE", help="a lab tag, or the lab's spreadsheet (on a workstation)")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="such as 42.5 or '<25'")
    parser.add_argument("--sampled", metavar="TIME", help="the same time again corrects the result")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    if arguments.value is not None or arguments.tag in site.tags:
        ask(arguments, EnterResults([_typed(site, arguments.tag, arguments.value, arguments.sampled)]))
        return
    results = _from_file(site, Path(arguments.tag))
    starts = range(0, len(results), MOST_RESULTS_AT_ONCE)
    ask(arguments, *(EnterResults(results[start : start + MOST_RESULTS_AT_ONCE], from_file=True) for start in starts))


def _typed(site: Site, tag: str, text: str | None, sampled: str | None) -> EnteredResult:
    if not site.is_lab(tag):
        raise OutfallError(f"{tag!r} is no tag with a lab_delay; {suggest(tag, filter(site.is_lab, site.tags))}")
    if text is None or sampled is None:
        raise OutfallError(f"give the value and when it was sampled: {tag} 42.5 --sampled 2026-03-02T08:30")
    try:
        value = parse_value(text, site.tags[tag].below_limit, site.tags[tag].unit)
    except ValueError:
        value = float("nan")
    if not isfinite(value) or value in site.tags[tag].missing:
        raise OutfallError(f"{text!r} is not a result; write it like 42.5 or '<25'")
    return EnteredResult(tag, value, format_time(site_time(sampled, site, "--sampled")))


def _from_file(site: Site, path: Path) -> list[EnteredResult]:
    history = import_workstation("terminal", "Reading a file of results").load_history(site, [path], needs=())
    results = [
        EnteredResult(tag, value, format_time(time))
        for tag in filter(site.is_lab, site.tags)
        for time, value in zip(history.readings[tag].times.tolist(), history.readings[tag].values.tolist(), strict=True)
        if isfinite(value)
    ]
    if not results:
        raise OutfallError(f"{path} holds no result for a tag with a lab_delay; check the tags' `column`")
    return results
