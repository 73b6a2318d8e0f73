"""Influx line protocol, read into the shape of Telegraf's JSON, so that both are named and judged alike."""

import re
from contextlib import suppress

from outfall.payloads.frames import UndecodableError, check_size, quote

_KEY = r"(?:[^\\,= \n]++|\\.)++"
_LABEL = rf"({_KEY})=((?:[^\\, \n]|\\.)*+)"
_FIELD = rf'({_KEY})=("(?:[^"\\]|\\[\s\S])*+"|[^,"\s]++)'
_LINE = re.compile(
    r"(?:#.*+|(?P<name>(?:[^\\, \n]|\\.)++)"
    rf"(?P<labels>(?:,{_LABEL})*+) ++(?P<fields>{_FIELD}(?:,{_FIELD})*+)(?: ++(?P<time>-?\d++))?)"
    r"[ \r]*+(?:\n\s*+|\Z)"
)
_LABELS, _FIELDS, _ESCAPE = re.compile(_LABEL), re.compile(_FIELD), re.compile(r'\\([,= "\\])')
_PLAIN_FIELDS = re.compile(r'([^\\"# \n][^\\" \n]*+) ([^ ]++)(?: (-?\d++))?').fullmatch
_ONLY_SEPARATORS = bytes(set(range(256)) - set(b'=,\\"\n'))
_BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


def parse_lines(text: str) -> list[dict[str, object]]:
    check_size(text.count("="))
    if plain := _plain_line(text):
        return [plain]
    metrics: list[dict[str, object]] = []
    position = 0
    while position < len(text):
        line = _LINE.match(text, position)
        if not line:
            raise UndecodableError(f"it is not valid line protocol at {quote(text[position : position + 40])}")
        position = line.end()
        if line["name"]:
            labels = {_unescape(key): _unescape(value) for key, value in _LABELS.findall(line["labels"])}
            fields = {_unescape(key): _value(value) for key, value in _FIELDS.findall(line["fields"])}
            metrics.append({"name": _unescape(line["name"]), "tags": labels, "fields": fields, "time": line["time"]})
    return metrics


def _plain_line(text: str) -> dict[str, object] | None:
    """A fast path for one line of floats, with no quotes or escapes."""
    if not (line := _PLAIN_FIELDS(text)):
        return None
    series, fields, time = line.groups()
    parts = fields.replace("=", ",").split(",")
    if fields.encode().translate(None, _ONLY_SEPARATORS) + b"," != b"=," * (len(parts) // 2) or "" in parts:
        return None
    name, *labels = series.split(",")
    try:
        tags = dict(label.split("=", 1) for label in labels)
        values = dict(zip(parts[::2], map(float, parts[1::2]), strict=True))
    except ValueError:
        return None
    return {"name": name, "tags": tags, "fields": values, "time": time} if name else None


def _unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _value(text: str) -> object:
    if text[0] == '"':
        return _unescape(text[1:-1])
    with suppress(ValueError):
        return int(text[:-1]) if text[-1] in "iu" else float(text)
    return _BOOLEANS.get(text.lower(), text)
