"""Lab results, as requests for the device."""

from collections.abc import Iterable
from math import isfinite, nan

from outfall.errors import OutfallError, suggest
from outfall.protocol.requests import MOST_RESULTS_AT_ONCE, EnteredResult, EnterResults, WithdrawResult
from outfall.readings import LabResult, standing_results
from outfall.site import Site
from outfall.times import format_time
from outfall.values import parse_number, parse_value

_ROOM_FOR_SIBLINGS = 100


def typed_result(site: Site, tag: str, text: str | None, sampled: int | None, was: float | None = None) -> EnterResults:
    _check_tag(site, tag)
    if text is None or sampled is None:
        raise OutfallError(f"give the value and when it was sampled: {tag} 42.5 --sampled 2026-03-02T08:30")
    settings = site.tags[tag]
    try:
        value, censored = parse_value(text, settings.below_limit, settings.unit), parse_number(text).censored
    except ValueError:
        value, censored = nan, 0
    if not isfinite(value) or value in settings.missing:
        raise OutfallError(f"{text!r} is not a result; write it like 42.5 or '<25'")
    return EnterResults([_entered(tag, sampled, value, censored, was)])


def withdrawal(site: Site, tag: str, sampled: int | None, was: float | None = None) -> WithdrawResult:
    _check_tag(site, tag)
    if sampled is None:
        raise OutfallError(f"say which result by when it was sampled: {tag} --withdraw --sampled 2026-03-02T08:30")
    return WithdrawResult(tag, format_time(sampled), was)


def sheet_results(results: Iterable[LabResult]) -> list[EnterResults]:
    """Samples that share a stamp go in one request, under that stamp: the device tells them apart itself."""
    requests: list[EnterResults] = []
    before, stamp = ("", 0), 0
    for result in sorted(standing_results(results), key=lambda one: (one.tag, one.sampled)):
        is_sibling = before == (result.tag, result.sampled - 1)
        before, stamp = (result.tag, result.sampled), stamp if is_sibling else result.sampled
        if not requests or len(requests[-1].results) >= MOST_RESULTS_AT_ONCE - _ROOM_FOR_SIBLINGS * (not is_sibling):
            requests.append(EnterResults([], from_file=True))
        requests[-1].results.append(_entered(result.tag, stamp, result.value, result.censored, None))
    return requests


def _check_tag(site: Site, tag: str) -> None:
    if not site.is_lab(tag):
        raise OutfallError(f"{tag!r} is no tag with a lab_delay; {suggest(tag, filter(site.is_lab, site.tags))}")


def _entered(tag: str, sampled: int, value: float, censored: int, was: float | None) -> EnteredResult:
    return EnteredResult(tag, value, format_time(sampled), 1 if censored > 0 else -1 if censored else 0, was)
