"""Lab results, as requests for the device."""

from collections.abc import Iterable
from math import isfinite, nan

from outfall.errors import OutfallError, suggest
from outfall.protocol.requests import MOST_RESULTS_AT_ONCE, EnteredResult, EnterResults
from outfall.site import Site
from outfall.times import format_time
from outfall.values import parse_value


def typed_result(site: Site, tag: str, text: str | None, sampled: int | None) -> EnterResults:
    if not site.is_lab(tag):
        raise OutfallError(f"{tag!r} is no tag with a lab_delay; {suggest(tag, filter(site.is_lab, site.tags))}")
    if text is None or sampled is None:
        raise OutfallError(f"give the value and when it was sampled: {tag} 42.5 --sampled 2026-03-02T08:30")
    try:
        value = parse_value(text, site.tags[tag].below_limit, site.tags[tag].unit)
    except ValueError:
        value = nan
    if not isfinite(value) or value in site.tags[tag].missing:
        raise OutfallError(f"{text!r} is not a result; write it like 42.5 or '<25'")
    return EnterResults([EnteredResult(tag, value, format_time(sampled))])


def sheet_results(rows: Iterable[tuple[str, int, float]]) -> list[EnterResults]:
    """Each row is a tag, when it was sampled, and its value."""
    results = [EnteredResult(tag, value, format_time(time)) for tag, time, value in rows if isfinite(value)]
    starts = range(0, len(results), MOST_RESULTS_AT_ONCE)
    return [EnterResults(results[start : start + MOST_RESULTS_AT_ONCE], from_file=True) for start in starts]
