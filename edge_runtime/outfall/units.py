"""Units of measurement: telling one from a word, and telling when two spellings are one unit. None is converted."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

_SYMBOL = (
    r"(?:[numμckMh]?(?:g|l|m|s|v|a|w|wh|pa|bar|mol|eq|hz|mhos?)|nm3|t|d|h|hr|min|sec|day|dag|ft|gal|lbs?|psig?|rpm"
    r"|ntu|fnu|ftu|fau|pp[mbt]|psu|mgd|gpm|cfs|s?cfm|mld|su|s\.u\.|cfu|mpn|kbe|(?:°|deg\.? ?)[cf]|%(?: ?sat)?)[23]?"
)
_BARE_UNIT = rf"(?i:{_SYMBOL}(?:[ -]?(?:n|p|o2))?(?: ?/ ?(?:100 ?)?{_SYMBOL}| {_SYMBOL}-\d)*)"
_UNIT = rf"{_BARE_UNIT}(?i: (?:as )?\(?\w{{1,5}}\)?)?|-"
_SPECIES = r"(?:(?:Ca|Cl|Fe|Mg|Mn|Al|Na|Si|Zn|Cu|Pt|Co|[CHNOPSK])\d?)+(?:-[NP])?|[BC]OD|TSS|T[NP]"
_UNIT_OF_A_NUMBER = rf"{_BARE_UNIT}(?: (?i:as \w{{1,5}})| \(?(?:{_SPECIES})\)?)?"
_LONGEST = 30  # characters; a longer text is a remark

# Letter case matters in one place: M is mega and m is milli. The exception is a concentration in capitals, as labs
# write it: nobody means megagrams by MG/L, or megalitres by CFU/100ML.
_CAPITAL_MILLI = r"M(?=(?i:[gl] ?/ ?(?:l|kg|m3))\b)|(?:(?<=00)|(?<=00 )|(?<=CFU/)|(?<=MPN/))M"
_MEGA = r"(?<![^\W\d])M(?=(?i:[lgjw]|gal|wh|pa|hz|ohm)\b)"
_RESPELLINGS = {  # applied in this order, to lower case
    r"μ|\bmicro(?=[a-z])": "u",
    r"(?:°|\bdeg(?:rees?)?\.?) ?([cf])(?:elsius|ahrenheit)?\b": r"°\1",
    r"mhos?\b": "s",
    r"\bper\b": "/",
    r"\bpercent\b": "%",
    r"\b(?:hrs?|hours?)\b": "h",
    r"\b(?:days?|dag)\b": "d",
    r"\b(?:sec|seconds?)\b": "s",
    r"\bminutes?\b": "min",
    r"\blit(?:re|er)s?\b": "l",
    r"\blbs\b": "lb",
    r"\bkbe\b": "cfu",
    r"\bs\.u\b|\bph(?: units?)?\b": "su",
    r"\bmld\b": "megal/d",
    r"\bmgd\b": "megagal/d",
    r"\bgpm\b": "gal/min",
    r"\bcfs\b": "ft3/s",
    r"(?<=g)(?=(?:n|p|o2)\b)|(?<=%)(?=[a-z])|\bas\b|^1(?= ?/)": " ",
}
_FACTOR = r"(/)?[\s(]*(?:((?:\d+ ?)?[^\W\d_]+|°[cf])\^?(-?\d(?!\d))?|(\d+(?:\.\d+)?|[^\s()\[\]·⋅*._/-]))"


@lru_cache(maxsize=256)
def is_unit(text: str) -> bool:
    return len(text) <= _LONGEST and re.fullmatch(_UNIT, _normalise(text)) is not None


@lru_cache(maxsize=256)
def is_only_a_unit(text: str) -> bool:
    """For what follows a number, where any word but a substance may change its meaning: `mg/L N`, not `mg/L max`."""
    return len(text) <= _LONGEST and re.fullmatch(_UNIT_OF_A_NUMBER, _normalise(text)) is not None


def same_unit(first: str, second: str) -> bool:
    """Whether two texts spell one unit, as `mg/L` and `mg l-1` do. `ppm` and `mg/L` do not, nor `ML/d` and `mL/d`."""
    return first == second or unit_key(first) == unit_key(second)


@lru_cache(maxsize=256)
def unit_key(text: str) -> frozenset[tuple[str, int]]:
    """What all spellings of a unit share: its symbols, each with its power.

    After a slash every symbol divides, so `m3/m2 h` is `m3/m2/h`. A word that is no symbol, such as the N of
    `mg/L as N`, divides only if the slash is its own.
    """
    text = re.sub(_MEGA, "mega", re.sub(_CAPITAL_MILLI, "m", _normalise(text))).casefold()
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    powers, after_slash = Counter[tuple[str, bool]](), False
    for slash, symbol, exponent, other in re.findall(_FACTOR, text):
        after_slash |= bool(slash)
        power = int(exponent or 1) * (-1 if slash or (after_slash and is_unit(symbol)) else 1)
        powers[(symbol or other).replace(" ", ""), power > 0] += power  # nothing cancels: g/g is not L/L
    return frozenset((symbol, power) for (symbol, _), power in powers.items())


def _normalise(text: str) -> str:
    """NFKC makes m³ m3 and ℃ °C. It would make a letter o of the ordinal sign that is often typed for a degree."""
    return unicodedata.normalize("NFKC", text.replace("º", "°")).replace("−", "-").strip()
