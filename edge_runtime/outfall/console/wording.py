"""Putting an alert's evidence, and what a device says, to an operator."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from outfall.protocol.messages import Alert
from outfall.site import Site
from outfall.times import SECOND, parse_time, roughly, to_datetime

Evidence = dict[str, Any]

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
_SOURCES = {"prediction": "The model predicted", "probe": "The probe measured", "lab": "The lab measured"}


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def in_local_time(site: Site, text: str) -> str:
    """With each UTC stamp in the site's zone."""

    def local(stamp: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            return f"{to_datetime(parse_time(stamp[0]), site.zone):%Y-%m-%d %H:%M %Z}"
        return stamp[0]

    return _STAMP.sub(local, text)


def amount(value: float, unit: str = "") -> str:
    return f"{round(value) if abs(value) >= 1000 else float(f'{value:.4g}'):.10g} {unit}".rstrip()


def evidence_in_words(site: Site, alert: Alert) -> list[str]:
    """Evidence in a shape that is not known here is left out, from that point on: the message still tells it."""
    sentences: list[str] = []
    with suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        for one in _BY_KIND[alert.kind](site, alert.evidence):
            sentences.append(in_local_time(site, one))
    return sentences


def _limit(site: Site, facts: Evidence) -> Iterator[str]:
    unit = facts.get("unit", "")
    if "window" in facts:
        start, end = facts["window"]
        so_far = facts.get("mean_so_far", facts.get("so_far"))
        yield f"The limit is judged over the time from {start} to {end}."
        if so_far is not None:
            figure = "The final figure is" if facts.get("final") else "The figure so far is"
            yield f"{figure} {amount(so_far, unit)}" + (f", from {_samples(facts)}." if "samples" in facts else ".")
        if "value" in facts and facts["value"] != so_far:
            yield f"It is on course for {amount(facts['value'], unit)}."
    elif "value" in facts:
        beyond = {"above": "more than ", "below": "less than "}.get(facts.get("beyond", ""), "")
        when = f" in the sample of {facts['sampled']}" if "sampled" in facts else _at(facts)
        yield f"{_SOURCES[facts['source']]} {beyond}{amount(facts['value'], unit)}{when}."
    for key, word in ("max", "maximum"), ("min", "minimum"):
        if key in facts:
            yield f"The {word} is {facts[key]:.10g} {unit}".rstrip() + "."
    if "chance" in facts:
        yield f"The chance of a breach is {min(facts['chance'], 0.99):.0%}."
    if "low" in facts:
        yield f"Nine times in ten, the true value is between {amount(facts['low'])} and {amount(facts['high'], unit)}."
    if "worst" in facts and facts["worst"]["time"] != facts.get("time"):
        yield f"The worst was {amount(facts['worst']['value'], unit)}{_at(facts['worst'])}."
    yield from _drivers(site, facts, unit)
    for earlier in facts.get("earlier", ()):
        yield f"Nobody has acknowledged an earlier breach: {earlier['message']}"


def _drivers(site: Site, facts: Evidence, unit: str) -> Iterator[str]:
    for driver in facts.get("drivers", ()):
        tag, effect = driver["tag"], driver["effect"]
        reading = "" if driver["value"] is None else f", at {amount(driver['value'], _unit(site, tag))},"
        moved = f"{'raises' if effect > 0 else 'lowers'} the prediction by {amount(abs(effect), unit)}"
        yield f"{_title(site, tag)}{reading} {moved}."


def _event(site: Site, facts: Evidence) -> Iterator[str]:
    yield f"The event score was {amount(facts['score'])}{_at(facts)}; it alarms above {amount(facts['hrl'])}."
    for sensor in facts.get("sensors", ()):
        verb = "rose" if sensor["direction"] == "up" else "fell"
        moved = f"{verb} from {amount(sensor['baseline'])} to {amount(sensor['value'], sensor['unit'])}"
        yield f"{_title(site, sensor['tag'])} {moved}, which is {sensor['times_usual']:g} times its usual change."
    if missing := facts.get("missing"):
        yield f"There was no usable value from {_titles(site, missing)}."
    if known := facts.get("resembles"):
        yield f"It resembles {known['name'] or 'the event'} of {known['time']}."
    if facts.get("wet_weather"):
        yield "The weather was wet."


def _sensor(site: Site, facts: Evidence) -> Iterator[str]:
    unit = _unit(site, facts.get("tag", ""))
    if facts.get("fault") == "stale" and "age_s" in facts:
        yield f"When this was raised, its last good reading was {roughly(facts['age_s'] * SECOND)} old."
    if "expected_every_s" in facts:
        newest = f"the newest was sampled {facts['newest_sampled']}" if facts["newest_sampled"] else "none has come"
        yield f"A result is expected every {roughly(facts['expected_every_s'] * SECOND)}, and {newest}."
    for result in facts.get("results", ()):
        yield f"The result of {amount(result['value'], unit)}, sampled {result['sampled']}, is in question."
    if "expected" in facts:
        low, high = facts["expected"]
        yield f"It was expected between {amount(low)} and {amount(high, unit)}."
    if tags := facts.get("tags"):
        yield f"It concerns {_titles(site, tags)}."
    if limits := facts.get("limits"):
        yield f"These limits cannot be checked meanwhile: {', '.join(limits)}."


def _model(site: Site, facts: Evidence) -> Iterator[str]:
    for tag, one in facts.get("inputs", {}).items():
        trained = f"{amount(one['trained_min'])} to {amount(one['trained_max'])}"
        yield f"{_title(site, tag)} was {amount(one['value'], _unit(site, tag))}; the model has only seen {trained}."
    if "share_missed" in facts:
        usual = facts["share_missed_in_training"]
        yield f"{facts['share_missed']:.0%} of recent measurements were far from the prediction; {usual:.0%} is usual."


def _at(facts: Evidence) -> str:
    return f" at {facts['time']}" if "time" in facts else ""


def _samples(facts: Evidence) -> str:
    return f"{facts['samples']} {'result' if facts['source'] == 'lab' else 'reading'}{'s' * (facts['samples'] != 1)}"


def _title(site: Site, tag: str) -> str:
    """The device's site file may have tags that the console's lacks."""
    return site.title(tag) if tag in site.tags else tag


def _titles(site: Site, tags: list[str]) -> str:
    return ", ".join(_title(site, tag) for tag in tags)


def _unit(site: Site, tag: str) -> str:
    return site.tags[tag].unit if tag in site.tags else ""


_BY_KIND: dict[str, Callable[[Site, Evidence], Iterator[str]]] = {
    "limit": _limit,
    "event": _event,
    "sensor": _sensor,
    "system": _sensor,
    "model": _model,
}
