"""Telling a unit of measurement from a name."""

import re
import unicodedata

_SYMBOL = (
    r"(?:[numμckMh]?(?:g|l|m|s|v|a|w|wh|pa|bar|mol|eq|hz|mhos?)|nm3|t|d|h|hr|min|sec|day|dag|ft|gal|lbs?|psig?|rpm"
    r"|ntu|fnu|ftu|fau|pp[mbt]|psu|mgd|gpm|cfs|s?cfm|mld|su|s\.u\.|cfu|mpn|kbe|(?:°|º|deg\.? ?)[cf]|%(?: ?sat)?)[23]?"
)
_UNIT = re.compile(rf"{_SYMBOL}(?:[ -]?(?:n|p|o2))?(?: ?/ ?(?:100 ?)?{_SYMBOL})*(?: (?:as )?\(?\w{{1,5}}\)?)?|-", re.I)
_LAST_PART = re.compile(r"(.*?\S)(?: ?\((.+)\)| ?\[(.+)\]|(?:,| in|) ([^ ]*[/°%][^ ]*|NTU|FNU|MGD|mV|ppm))")


def is_unit(text: str) -> bool:
    return len(text) <= 30 and bool(_UNIT.fullmatch(unicodedata.normalize("NFKC", text)))


def split_unit(heading: str) -> tuple[str, str]:
    """`NH4 (mg/l)` is NH4 in mg/l, but `COD (inlet)` is all name."""
    if len(heading) <= 200 and (match := _LAST_PART.fullmatch(heading)):
        unit = match[2] or match[3] or match[4]
        if is_unit(unit) and (len(unit) > 1 or not unit.isupper()):  # `Flow (A)` is more often line A than amperes
            return match[1], unit
    return heading, ""
