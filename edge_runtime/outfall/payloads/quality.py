"""Quality marks. Vendors disagree (0 is bad for Siemens and good for OPC UA), so only what is known to be good is.

Each check takes a key and its content, and gives None if that leaves the values as they are.
"""

from outfall.payloads.frames import Flag, quote
from outfall.site import Code
from outfall.values import (
    ABOVE,
    BELOW,
    OPC_DA_GOOD,
    OPC_UA_UNCERTAIN,
    Quality,
    is_high_limited,
    names_failure,
    parse_quality,
    parse_truth,
)

# The gap leaves out OPC UA's reserved bits, among them the top of a Bad code that was cut to 16 bits.
OPC_UA_GOOD: tuple[Code, ...] = ((0, 0x7FF), (0x10000, OPC_UA_UNCERTAIN - 1), "good")
_CENSORED = {Quality.GOOD: None, Quality.ABOVE_RANGE: Flag(censored=ABOVE), Quality.BELOW_LIMIT: Flag(censored=BELOW)}
_NO_ERROR: tuple[object, ...] = (None, 0, "", "0", "none", "ok", "no error", [], {})


def check_quality(key: str, mark: object, good: tuple[Code, ...] | None = None) -> Flag | None:
    """`good` lists a format's own good marks. Without it, those are true, OPC DA's codes and the words for good."""
    if good is None and (mark is True or mark == OPC_DA_GOOD[0]):  # a fast path for nearly every mark
        return None
    if (quality := _quality(mark, good)) is not Quality.BAD:
        return _CENSORED[quality]
    if isinstance(mark, dict):
        mark = mark.get("Symbol", mark.get("Code", mark))
    if good is None and mark is not False and not check_status(key, mark):
        return _fault(key, mark, ", which counts as bad unless `good` in a [formats] table lists it")
    return _fault(key, mark)


def check_status(key: str, mark: object) -> Flag | None:
    """For a key that may as well be about something else, such as a pump: only a word of failure counts."""
    failed = names_failure(mark) if isinstance(mark, str) else mark is False and key.lower() == "q"
    return _fault(key, mark) if failed else None


def check_qualifier(key: str, mark: object) -> Flag | None:
    """A lab's flag is mostly a remark, so only one that censors the value counts."""
    return _CENSORED.get(parse_quality(mark) or Quality.GOOD) if isinstance(mark, str) else None


def check_error(key: str, mark: object) -> Flag | None:
    is_clear = mark.lower() in _NO_ERROR or parse_truth(mark) is False if isinstance(mark, str) else mark in _NO_ERROR
    return None if is_clear else _fault(key, mark)


def _quality(mark: object, good: tuple[Code, ...] | None) -> Quality:
    if isinstance(mark, dict):  # an OPC UA StatusCode, which leaves out a code of 0
        mark, good = mark.get("Code", mark.get("Symbol", None if mark else 0)), OPC_UA_GOOD
    if isinstance(mark, str):
        if mark.isdecimal() and len(mark) < 20:
            mark = int(mark)
        elif good is None:
            quality = parse_quality(mark)
            return quality if quality is not None else Quality.GOOD if parse_truth(mark) else Quality.BAD
    for code in (OPC_DA_GOOD,) if good is None else good:
        if _matches(mark, code):
            return Quality.ABOVE_RANGE if type(mark) is int and is_high_limited(mark) else Quality.GOOD
    return Quality.BAD


def _matches(mark: object, code: Code) -> bool:
    if isinstance(code, tuple):
        return isinstance(mark, int | float) and not isinstance(mark, bool) and code[0] <= mark <= code[1]
    if isinstance(code, str):
        return str(mark).lower() == code.lower() if isinstance(mark, str | int) else False
    return mark == code and isinstance(mark, bool) == isinstance(code, bool)


def _fault(key: str, mark: object, advice: str = "") -> Flag:
    return Flag(f"{key[:40]} is {quote(mark)}{advice}")
