"""Text to a number, by the same rule in messages and in history files."""

import math
import re

WORDS = {
    **dict.fromkeys(("true", "on", "yes"), 1.0),
    **dict.fromkeys(("false", "off", "no"), 0.0),
    **dict.fromkeys(("", "nan", "-nan", "inf", "+inf", "-inf", "infinity", "-infinity"), math.nan),
    **dict.fromkeys(("null", "none", "n/a", "na", "unknown", "unavailable"), math.nan),
}
BELOW = ("<", "<=", "≤")

_NUMBER = re.compile(r"([<>]=?|[≤≥])?\s*+([+-]?(?:\d++[.,]?\d*+|[.,]\d++)(?:e[+-]?\d++)?)", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def parse_value(text: str, below_limit: float = 0.5) -> float:
    """`<25` is the share `below_limit` of 25, and `>25` is 25. Words for no value give NaN; others, ValueError."""
    word = text.strip().lower().replace("−", "-")
    match = _NUMBER.fullmatch(word)
    if not match:
        if word in WORDS:
            return WORDS[word]
        raise ValueError(f"{text[:40]!r} is not a number")
    bound, digits = match.groups()
    if "," in digits and _MAYBE_THOUSANDS.fullmatch(digits):
        raise ValueError(f"the comma in {digits!r} could mark decimals or thousands; use a decimal point")
    value = float(digits.replace(",", "."))
    if not math.isfinite(value):
        return math.nan
    return value * below_limit if bound in BELOW else value
