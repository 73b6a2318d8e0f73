"""A drafted site file, and its text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, to_builtins
from msgspec.structs import replace

from outfall.errors import OutfallError
from outfall.payloads.discovery import Field
from outfall.site import Site, Tag
from outfall.times import DAY, HOUR, MINUTE, SECOND, Duration, roughly
from outfall_training.drafting.columns import DraftColumn, survey_columns
from outfall_training.drafting.conventions import with_conventions
from outfall_training.history.reading import remark_on_zeros
from outfall_training.history.sources import open_sources

_ROUND = {100: (1, 2, 5), SECOND: (1, 2, 5, 10, 15, 20, 30), MINUTE: (1, 2, 3, 5, 6, 10, 15, 20, 30)}
_STEPS = [Duration(unit * n) for unit, ns in (_ROUND | {HOUR: (1, 2, 3, 4, 6, 8, 12, 24)}).items() for n in ns]
_MOST_STEPS = 2_000_000  # so that training on the draft fits a laptop's memory
_MOST_PREDICTIONS, _MOST_INPUTS, _MOST_DETECTOR_INPUTS = 4, 24, 6  # a draft that is quick to train, and to read
_FEWEST_RESULTS, _FEWEST_STEPS = 30, 500  # with fewer, a prediction or a detector is drafted as a comment
_USUAL_SILENCES = 3.5  # the device waits so many of a tag's usual intervals by itself
_INLET = re.compile(r"(?<![a-z])(in|inf|influent|inlet|inflow|raw|zulauf|entree|entrada)(?![a-z])|_e$")
_OUTLET = re.compile(r"eff|(?<![a-z])(out|final|ablauf|sortie|salida)|_s$")
WATER_QUALITY = re.compile(
    r"(?<![a-z])((ph|cl|do|ec|orp|toc|tss|nh|no|po|uv)(?![a-z])|turb|tr(ue|u)b|cond|leit|chlor|redox|ammon|nitr|cod|oxy)"
)


class Draft(Struct, frozen=True):
    site: Site  # for its name, step, broker and the way its files are written; its tags do not count
    columns: list[DraftColumn]
    notes: list[str]  # on what was dropped or assumed
    heard: list[Field] = []
    topics: Mapping[str, Field] = {}  # by tag

    @property
    def tags(self) -> list[DraftColumn]:
        return [column for column in self.columns if not column.flaw and not column.is_labels]

    @property
    def left_out(self) -> list[DraftColumn]:
        return [column for column in self.columns if column.flaw and not column.is_labels]

    @property
    def sensors(self) -> list[DraftColumn]:
        return [column for column in self.tags if not column.is_lab]

    def text(self) -> str:
        tables = [
            self._top(),
            *self._files(),
            self._broker(),
            *map(self._tag, self.tags),
            self._left_out(),
            *self._models(),
        ]
        return "\n\n".join(filter(None, ("\n".join(lines) for lines in tables))) + "\n"

    def _top(self) -> Iterator[str]:
        yield "# Drafted by `outfall init`. Check the time zone, the units and the lab delays, then run `outfall tidy`."
        yield entry("name", self.site.name)
        yield entry("timezone", self.site.timezone, 'for times that carry no zone, such as "Europe/Berlin"')
        yield entry("step", str(self.site.step), "readings are averaged, and models run, once a step")
        for key in "date_order", "decimal", "good_quality", "encoding":
            if value := getattr(self.site, key):
                yield entry(key, value)
        if self.site.qualifiers:
            meanings = ", ".join(f"{_quote(text)} = {_quote(one)}" for text, one in self.site.qualifiers.items())
            yield f'qualifiers = {{ {meanings} }}  # found after numbers: put in "<", ">" or "=" to use those values'

    def _files(self) -> Iterator[Iterator[str]]:
        for name, settings in self.site.files.items():
            title = f"[files.{name}]  # for every table that has the columns named here"
            yield iter([title, *(entry(key, value) for key, value in to_builtins(settings).items())])

    def _broker(self) -> Iterator[str]:
        yield "[broker]  # training needs neither this table nor any topic"
        yield entry("url", self.site.broker.url)
        if self.site.broker.protocol != "5":
            yield entry("protocol", self.site.broker.protocol)
        spare = [field for field in self.heard if field not in self.topics.values()]
        if spare:
            yield "# Also heard, but matched to no column:"
        for field in spare[:200]:
            entries = [entry("topic", field.topic), *([entry("field", field.field)] if field.field else [])]
            yield f"#   {', '.join(entries)}  ({field.value:g})"

    def _tag(self, column: DraftColumn) -> Iterator[str]:
        low, high = (float(f"{value:.3g}") for value in np.quantile(column.values, [0.01, 0.99]))
        summary = f"{len(column.times):,} readings, about every {roughly(column.interval)}, mostly {low:g} to {high:g}"
        yield f"[tags.{table_key(column.tag)}]  # {summary}"
        entries = {"column": column.channel.name, "sheet": column.sheet, "beside": column.beside, "point": column.point}
        yield from (entry(key, value) for key, value in (entries | {"unit": column.channel.unit}).items() if value)
        if "ph" in column.tag.split("_") and low >= 0 and high <= 14:
            yield entry("sensor_range", [0, 14])
        if column.missing:
            yield entry("missing", [*Tag().missing, *column.missing], "these look like a logger's codes for no value")
        if column.is_lab:
            yield entry("lab_delay", column.lab_delay, "it looks like a lab result: how long until it is known?")
        elif (silence := 2 * column.gap(0.98)) > max(_USUAL_SILENCES * column.gap(0.5), 15 * MINUTE):
            yield entry(
                "stale_after", str(Duration(self.site.steps_in(silence) * self.site.step)), "it is often silent"
            )
        if field := self.topics.get(column.tag):
            yield entry("topic", field.topic, f"heard as {field.format}, last {field.value:g}")
            if field.field is not None:
                yield entry("field", field.field)
        else:
            yield "# " + entry("topic", f"plant/{column.tag}")

    def _left_out(self) -> Iterator[str]:
        if self.left_out:
            yield "# Left out:"
        yield from (f"#   {_quote(column.channel.name)}: {column.flaw}" for column in self.left_out)

    def _models(self) -> Iterator[Iterator[str]]:
        labs = _outlet_first([column for column in self.tags if column.is_lab])
        ready = [lab for lab in labs if self._inputs(lab) and len(lab.times) >= _FEWEST_RESULTS][:_MOST_PREDICTIONS]
        watched = self._detector_inputs()
        can_detect = bool(watched) and min(self._steps_with_readings(column) for column in watched) >= _FEWEST_STEPS
        targets = ready or labs[:1] or _outlet_first(watched)[:1]
        for target in targets:
            yield _commented(self._prediction(target), bool(ready) or not can_detect)
        if watched:
            yield _commented(self._detector(watched), can_detect and (self.site.step < DAY or not ready))
        yield _commented(self._limit(targets[0], bool(ready)), False)

    def _prediction(self, target: DraftColumn) -> Iterator[str]:
        yield f"[predictions.{table_key(_prediction_name(target))}]"
        yield entry("target", target.tag)
        yield entry("inputs", [column.tag for column in self._inputs(target) or [target]])
        horizon = Duration(0 if target.is_lab else self.site.step * max(1, min(HOUR // self.site.step, 12)))
        yield entry("horizon", str(horizon), "0s: a soft sensor; more: a forecast")

    def _detector(self, watched: list[DraftColumn]) -> Iterator[str]:
        yield "[detectors.water]  # best with the sensors of one place"
        yield entry("inputs", [column.tag for column in watched])
        yield entry("false_alarms_per_week", 1, "a ceiling")
        if labels := next((column for column in self.columns if column.is_labels and column.values.any()), None):
            yield entry("labels", labels.channel.name)

    def _limit(self, target: DraftColumn, is_predicted: bool) -> Iterator[str]:
        yield f"[limits.{table_key(target.tag + '_permit')}]"
        prediction = _prediction_name(target)
        advice = f"or {_quote(prediction)}, to be warned before a breach is measured"
        yield entry("of", prediction) if is_predicted else entry("of", target.tag, advice)
        yield entry("max", float(f"{target.values.max():.3g}"), "the highest in the history; put in your permit")

    def _inputs(self, target: DraftColumn) -> list[DraftColumn]:
        """Sensors that ran for most of the target's history, those at the outlet first."""
        start, end = np.quantile(target.times, [0.25, 0.75])
        running = [column for column in self.sensors if column.times[0] <= start and column.times[-1] >= end]
        return _outlet_first(running)[:_MOST_INPUTS]

    def _detector_inputs(self) -> list[DraftColumn]:
        """Well-filled water quality sensors, at the outlet if there are some."""
        steps = {column.tag: self._steps_with_readings(column) for column in self.sensors}
        watched = [column for column in self.sensors if 2 * steps[column.tag] >= max(steps.values())]
        for kind in WATER_QUALITY, _OUTLET:
            if len(narrower := [column for column in watched if kind.search(column.tag)]) >= 2:
                watched = narrower
        return ([column for column in watched if not _INLET.search(column.tag)] or watched)[:_MOST_DETECTOR_INPUTS]

    def _steps_with_readings(self, column: DraftColumn) -> int:
        return 1 + int(np.count_nonzero(np.diff(column.times // self.site.step)))


def draft_site(site: Site, exports: Sequence[Path], *, keep_step: bool = False) -> Draft:
    """`site` gives all but the tags. Its step is replaced by one that suits the exports, unless it is to be kept."""
    sources = open_sources(exports, site)
    columns = survey_columns(sources)
    notes = [f"{source.sheet}: {note}" for source in sources for note in source.sheet.notes]
    draft = Draft(site if keep_step else replace(site, step=_choose_step(columns)), columns, notes)
    if not draft.tags:
        raise OutfallError(f"no column of {exports[0]} holds numbers that change; export the plant's readings")
    for tag in draft.tags:
        notes += [f"{tag.tag} {remark}" for remark in remark_on_zeros(tag.values)]
        notes += [f"{tag.tag}: numbers followed by {text!r} are dropped; see `qualifiers`" for text in tag.unread]
    return replace(draft, site=with_conventions(draft.site, sources, draft.tags))


def _choose_step(columns: list[DraftColumn]) -> Duration:
    """The round step nearest to how often most sensors report."""
    sensors = [column for column in columns if not column.is_lab and not column.flaw]
    if not sensors:
        return _STEPS[-1]
    usual = float(np.quantile([column.interval for column in sensors], 0.5, method="lower"))
    span = max(column.times[-1] for column in sensors) - min(column.times[0] for column in sensors)
    return min((step for step in _STEPS if span <= _MOST_STEPS * step), key=lambda step: abs(np.log(step / usual)))


def _outlet_first(columns: list[DraftColumn]) -> list[DraftColumn]:
    return sorted(
        columns,
        key=lambda column: (
            not _OUTLET.search(column.tag),
            bool(_INLET.search(column.tag)),
            not WATER_QUALITY.search(column.tag),
        ),
    )


def _prediction_name(target: DraftColumn) -> str:
    return target.tag + ("_now" if target.is_lab else "_ahead")


def _commented(lines: Iterator[str], is_active: bool) -> Iterator[str]:
    return (line if is_active else f"# {line}" for line in lines)


def entry(key: str, value: object, comment: str = "") -> str:
    return f"{key} = {_quote(value)}" + (f"  # {comment}" if comment else "")


def _quote(value: object) -> str:
    """JSON's strings, numbers and arrays are TOML's too, but for the delete character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def table_key(name: str) -> str:
    return name if name.isascii() else _quote(name)
