"""Tables whose columns are set apart by spaces, as loggers print them."""

import re
from statistics import mode

from outfall_training.tables.header import DATE, Rows

Span = tuple[int, int]

_RULE = re.compile(r"[\s=_*+-]*")
_WORD = re.compile(r"\S+(?: [AP]M\b)?")
_PHRASE = re.compile(r"\S+(?: \S+)*")


def is_aligned(lines: list[str], separator: str) -> bool:
    """Whether the likeliest separator is missing from the rows of data, or is only their decimal comma."""
    data = [line for line in lines if _is_data(line)]
    if not data or mode(len(line.split()) for line in data) < 2:
        return False
    if mode(line.count(separator) for line in data) == 0:
        return True
    first = lines.index(data[0])
    names = [line for line in lines[:first] if not _RULE.fullmatch(line)]
    return separator == "," and not re.search(r"\D,|,\D", data[0]) and bool(names) and "," not in names[-1]


def aligned_rows(lines: list[str]) -> Rows:
    """Where every row of data has as many words, those are its cells. Otherwise a cell is known by where it stands."""
    data = [list(_WORD.finditer(line)) for line in lines if _is_data(line)]
    if is_full := len(set(map(len, data))) == 1:
        spans = [(min(w.start() for w in words), max(w.end() for w in words)) for words in zip(*data, strict=True)]
    else:
        spans = _joined({word.span() for words in data for word in words})
    return [[] if _RULE.fullmatch(line) else _cells(line, spans, is_full) for line in lines]


def _is_data(line: str) -> bool:
    """It starts with a date, perhaps after the row's number."""
    return bool(DATE.match(line.lstrip()) or DATE.match(re.sub(r"^\s*\d+\s+", "", line)))


def _joined(words: set[Span]) -> list[Span]:
    spans: list[Span] = []
    for start, end in sorted(words):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return spans


def _cells(line: str, spans: list[Span], is_full: bool) -> list[str]:
    for pattern in (_WORD, _PHRASE) if is_full else ():
        if len(cells := pattern.findall(line)) == len(spans):
            return cells
    cells = [""] * len(spans)
    for phrase in _PHRASE.finditer(line):
        is_one = sum(_overlap(span, phrase.span()) > 0 for span in spans) == 1
        for part in [phrase] if is_one else _WORD.finditer(line, *phrase.span()):
            overlaps = [_overlap(span, part.span()) for span in spans]
            if max(overlaps) > 0:  # a heading over no values belongs to no column
                column = overlaps.index(max(overlaps))
                cells[column] = f"{cells[column]} {part[0]}".strip()
    return cells


def _overlap(first: Span, second: Span) -> int:
    return min(first[1], second[1]) - max(first[0], second[0])
