"""Known events: from a column of 0 and 1, a list of starts and ends, or operators' verdicts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from outfall.errors import OutfallError
from outfall.site import Tag
from outfall.times import DAY
from outfall.values import NO_VALUE, parse_truth
from outfall_training.history import roles
from outfall_training.history.channel import Channel
from outfall_training.history.record import Episode, Kind
from outfall_training.history.timeline import NEVER, Timeline
from outfall_training.tables import Sheet
from outfall_training.tables.header import DATE

VERDICT_SUFFIX = " verdict"  # after a detector's name, in the heading

_VERDICTS = {"": True, "1": True, "real": True, "0": False, "false alarm": False}


@dataclass
class EventList:
    sheet: Sheet
    start: Timeline | None  # None: the list is empty
    end: Timeline | None  # None: no event has one

    @classmethod
    def find(cls, sheet: Sheet, timelines: list[Timeline]) -> Self | None:
        starts, ends = (roles.having(sheet, role, range(len(sheet.headings))) for role in (roles.START, roles.END))
        start, end = (next((each for each in timelines if each.date[0] in found), None) for found in (starts, ends))
        return cls(sheet, start, end) if starts and ends and (start or not any(sheet.samples)) else None

    def read(self) -> Iterator[tuple[str, Episode]]:
        """Each episode, with its detector if it names one."""
        if self.start is None:
            return
        starts, ends = self.start.times().tolist(), (self.end or self.start).times().tolist()
        end_texts = (self.end or self.start).text
        names, detectors, verdicts = map(self._texts, (roles.EVENT_NAME, roles.DETECTOR, roles.REAL))
        for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if start == NEVER:
                continue
            where = f"{self.sheet}, row {self.sheet.first_row + row}"
            if end == NEVER or end < start:
                raise OutfallError(f"{where}: the event needs an end, no earlier than its start")
            whole_day = 0 if ":" in end_texts[row] or not DATE.match(end_texts[row]) else DAY - 1
            yield detectors[row], Episode(start, end + whole_day, _is_real(verdicts[row], where), names[row])

    def _texts(self, role: roles.Role) -> list[str]:
        columns = roles.having(self.sheet, role, range(len(self.sheet.headings)))
        return self.sheet.text(columns[0]).fill_null("").to_list() if columns else [""] * len(self.sheet.columns[0])


def read_labels(channel: Channel) -> list[Episode]:
    """Each run of rows that are not 0, false or blank."""
    readings = channel.read(Tag(), blank=0)
    words = [word for word in readings.words if not NO_VALUE.fullmatch(word.strip().lower())]
    if words and (readings.kinds == Kind.WORD).any():
        raise OutfallError(f"the labels {channel} hold {words[0]!r}; write 1 or true in an event, and else 0 or false")
    edges = np.flatnonzero(np.diff(np.nan_to_num(readings.values) != 0, prepend=False, append=False)).reshape(-1, 2)
    return [Episode(int(readings.times[first]), int(readings.times[after - 1])) for first, after in edges]


def read_verdicts(channel: Channel) -> Iterator[Episode]:
    """From a device's record: each run of rows that say `real`, `real: NAME` or `false alarm`."""
    times, row = channel.timeline.times(), 0
    for length, text in channel.sheet.text(channel.column).rle().struct.unnest().rows():
        covered = times[row : row + length]
        if text and len(covered := covered[covered != NEVER]):
            verdict, _, name = text.partition(":")
            real = _is_real(verdict, f"{channel.sheet}, row {channel.sheet.first_row + row}")
            yield Episode(int(covered.min()), int(covered.max()), real, name.strip())
        row += length


def _is_real(text: str, where: str) -> bool:
    if (verdict := _VERDICTS.get(text.lower(), parse_truth(text))) is None:
        raise OutfallError(f"{where}: {text!r} does not say whether the event was real; write true or false")
    return verdict
