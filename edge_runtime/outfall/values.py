"""The one grammar of numbers and quality words, for live messages, history files and what operators type.

A number is a bound, a sign, digits, an exponent and a suffix, of which only the digits must be there: `<0,05 mg/L`.
The suffix is a unit, or a lab's qualifier. In place of a number there may be a word for yes, for no, for no value,
or for a result under the detection limit.
"""

import math
import re
import unicodedata
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

from outfall.units import is_only_a_unit, same_unit

BELOW, ABOVE = -1, 1  # how a value is censored: the truth lies that way from a limit

# Digits with each decimal mark, and the separators that may group their thousands (or, in India, their lakhs).
DIGITS = {
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?"),
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]*)?"),
}
_NUMBER = re.compile(r"([<>]=?|[≤≥])? *+([-+]?)([.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)([eE][-+]?[0-9]+)? *+(.*)")
_PLAIN = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]+)?").fullmatch  # a fast path for most texts
_LONGEST = 400  # characters: a float written out in full, and a unit
_BOUNDS = {"<": BELOW, "≤": BELOW, ">": ABOVE, "≥": ABOVE}
_QUALIFIERS = ("", "-", "u", "j", "e", "*")  # a trailing minus, undetected, and three ways to say estimated
_LOOKALIKES = str.maketrans("−–’", "--'")  # noqa: RUF001
_YES_NO = {
    **dict.fromkeys(("true", "yes", "ja", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "no", "nein", "falsch", "faux"), False),
}
_STATES = _YES_NO | {"on": True, "off": False}
NO_VALUE = re.compile(r"|[-+]?(?:nan|inf|infinity)|null|none|n/?a|unknown|unavailable")
_NOT_DETECTED = re.compile(
    r"[<≤].*|n\.?[dn]\.?|b\.?[dq]\.?l\.?|no[tn].?detect(?:ed)?|nil|absent|(?:present )?below.*|less ?than.*"
)

_FAILURE = re.compile(
    r"bad|uncertain|invalid|fail|(?<!de)fault|\berr|err\b|error|time ?out|suspect|questionable|doubtful|calib|maint"
    r"|clean(?!ed)|stale|offline|disconnect|not ?connected|out ?of ?s|no ?data|missing|schlecht|ungültig|störung|fehler"
)
_NO_FAILURE = re.compile(r"no ?(?:error|fault)s?\b")
_REJECTED = re.compile(r"reject|void|cancel|blank|spike|^(?:r|nok|not ?ok)$")  # what labs say of a result
_SURELY_GOOD = re.compile(r"good|.*statusgood \(0x0\)")  # whatever follows; the second is Telegraf's, for OPC UA
_GOOD = re.compile(r"(?:ok|true|valid|normal)\b.*|gut|validated|approved|pass(?:ed)?|[=aj]")

OPC_DA_GOOD = 192, 219  # from Good to Good with a local override, each with two bits that tell of a limit
OPC_UA_UNCERTAIN = 0x4000_0000  # the lowest status code that is not Good


class Number(Struct, frozen=True, gc=False):
    value: float  # the limit itself if it is censored; NaN if there is no value, or the limit is not given
    censored: int = 0
    unit: str = ""


class Quality(IntEnum):
    """What a quality mark says of a value. Of several marks, the highest counts."""

    GOOD = 0
    ABOVE_RANGE = 1
    BELOW_LIMIT = 2
    BAD = 3


def parse_number(text: str, decimal: str | None = None) -> Number:
    """Raises ValueError for what is neither a number nor one of the words.

    `decimal` is the mark of the column that the text stands in, which settles `1,234`. With none, a lone point is a
    decimal point.
    """
    if decimal != "," and _PLAIN(text):
        return Number(float(text))
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text.replace("º", "°")).translate(_LOOKALIKES)
    plain = plain.strip().strip(" \0\"'=")  # ="9" keeps a spreadsheet from converting a cell
    if len(plain) <= _LONGEST and (match := _NUMBER.fullmatch(plain)):
        bound, sign, digits, exponent, suffix = match.groups("")
        qualifier = suffix.lower()
        has_unit = qualifier not in _QUALIFIERS
        if (not has_unit or is_only_a_unit(suffix)) and (digits := _with_point(digits, decimal, bool(exponent))):
            value = float(("-" if suffix == "-" else sign) + digits + exponent)
            censored = BELOW if qualifier == "u" else _BOUNDS.get(bound[:1], 0)
            return Number(value, censored, suffix if has_unit else "") if math.isfinite(value) else Number(math.nan)
    word = plain.lower()
    if word in _STATES:
        return Number(float(_STATES[word]))
    if NO_VALUE.fullmatch(word):
        return Number(math.nan)
    if _NOT_DETECTED.fullmatch(word):
        return Number(math.nan, BELOW)
    raise ValueError(f"{text[:40]!r} is not a number")


def _with_point(digits: str, decimal: str | None, has_exponent: bool) -> str:
    """As `float` reads them; empty if they fit neither decimal mark."""
    if decimal != "," and digits.replace(".", "", 1).isdigit():
        return digits
    marks = [mark for mark, pattern in DIGITS.items() if pattern.fullmatch(digits)]
    if has_exponent:  # such a number does not group its thousands
        marks.sort(key=lambda mark: mark not in digits)
    elif decimal in marks:
        marks = [decimal]
    elif decimal is None and marks and any(mark not in digits for mark in marks):  # also `100 200`: one value, or two?
        raise ValueError(f"{digits!r} could be read in two ways; use a decimal point, and group no thousands")
    return "".join("." if c == marks[0] else c for c in digits if c.isdigit() or c == marks[0]) if marks else ""


def check_result(number: Number, unit: str) -> Number:
    """For a value that stands alone, as in a message. If it names a unit, that must be `unit`."""
    if number.unit and not same_unit(number.unit, unit):
        expected = f"not in {unit}; units are not converted" if unit else "but the tag has no unit; set one"
        raise ValueError(f"{number.value:g} is in {number.unit}, {expected}")
    if number.censored and math.isnan(number.value):
        raise ValueError("a result under the detection limit is not a number; give the limit, as in <0.05")
    return number


def parse_value(text: str, below_limit: float = 0.5, unit: str = "") -> float:
    """`<25` counts as the share `below_limit` of 25, and `>25` as 25."""
    number = check_result(parse_number(text), unit)
    return number.value * below_limit if number.censored == BELOW else number.value


def parse_truth(text: str) -> bool | None:
    """Yes or no, where nothing else is expected, so that a single letter will do."""
    word = text.strip().lower()
    return _YES_NO.get(word, {"y": True, "n": False}.get(word))


def parse_quality(text: str) -> Quality | None:
    """None for a word that says nothing, or is unknown."""
    return _quality(text[:100])  # so that a sender cannot fill the cache with long texts


@lru_cache(maxsize=256)
def _quality(text: str) -> Quality | None:
    word = _NO_FAILURE.sub("ok", _as_words(text))
    if word in ("u", "uj") or _NOT_DETECTED.fullmatch(word):
        return Quality.BELOW_LIMIT
    if _BOUNDS.get(word[:1]) == ABOVE or re.match("(?:present )?above|greater ?than", word):
        return Quality.ABOVE_RANGE
    if _SURELY_GOOD.match(word):
        return Quality.GOOD
    if _FAILURE.search(word) or _REJECTED.search(word):
        return Quality.BAD
    if (several := re.split(r"[:;,'\[\]]+", word))[1:] and (worst := max(_quality(one) or 0 for one in several)):
        return Quality(worst)  # as in `A:<`
    return Quality.GOOD if _GOOD.fullmatch(word) else None


def names_failure(text: str) -> bool:
    """For a status that may be about something else, such as a pump: only a leading word of failure counts."""
    return _FAILURE.match(text[:100].lower()) is not None


def is_high_limited(code: int) -> bool:
    """Whether the limit bits of a good OPC DA quality, or of an OPC UA status code, say that the value is pegged."""
    return (OPC_DA_GOOD[0] <= code <= OPC_DA_GOOD[1] and code & 0b11 == 0b10) or code & 0xF00 == 0x600


def _as_words(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split()).lstrip("'").rstrip(".")
