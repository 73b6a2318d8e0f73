"""Quality marks. Vendors disagree (0 is bad for Siemens and good for OPC UA), so only what is known to be good is."""

import re

from outfall.payloads.frames import quote
from outfall.site import Code

OPC_UA_GOOD: tuple[Code, ...] = ((0, 0x7FF), (0x10000, 0x3FFFFFFF))  # the top two bits are clear
OPC_DA_GOOD = (192, 219)
_GOOD_WORD = re.compile(r"good|(?:ok|true|valid|normal)\b|.{0,80}StatusGood \(0x0\)", re.IGNORECASE)
_BAD_WORD = re.compile(
    r"bad|uncertain|fault|fail|err|invalid|stale|offline|disconnect|timeout|maint|calib|clean", re.IGNORECASE
)
_NO_ERROR: tuple[object, ...] = (None, 0, "", "0", "false", "none", "ok", "no error", [], {})


def is_good(mark: object, good: tuple[Code, ...] | None = None) -> bool:
    if mark is True and good is None:
        return True
    if isinstance(mark, dict):  # an OPC UA StatusCode, which leaves out a code of 0
        code = mark.get("Code", mark.get("Symbol", None if mark else 0))
        return not isinstance(code, dict) and is_good(code, (*OPC_UA_GOOD, "good"))
    if isinstance(mark, str) and mark.isdecimal() and len(mark) < 20:
        mark = int(mark)
    if good is not None:
        return any(_matches(mark, code) for code in good)
    if isinstance(mark, str):
        return _GOOD_WORD.match(mark) is not None
    return _matches(mark, OPC_DA_GOOD)


def quality_fault(key: str, mark: object, good: tuple[Code, ...] | None = None) -> str | None:
    if is_good(mark, good):
        return None
    if isinstance(mark, dict):
        mark = mark.get("Symbol", mark.get("Code", mark))
    if good is None and mark is not False and not status_fault(key, mark):
        return f"{key[:40]} is {quote(mark)}, which counts as bad unless `good` in a [formats] table lists it"
    return f"{key[:40]} is {quote(mark)}"


def status_fault(key: str, mark: object) -> str | None:
    """For a key that may as well be about something else, such as a pump: only a word of failure counts."""
    failed = _BAD_WORD.match(mark) if isinstance(mark, str) else mark is False and key.lower() == "q"
    return f"{key[:40]} is {quote(mark)}" if failed else None


def error_fault(key: str, mark: object) -> str | None:
    return None if (mark.lower() if isinstance(mark, str) else mark) in _NO_ERROR else f"{key[:40]} is {quote(mark)}"


def _matches(mark: object, code: Code) -> bool:
    if isinstance(code, tuple):
        return isinstance(mark, int | float) and not isinstance(mark, bool) and code[0] <= mark <= code[1]
    if isinstance(code, str):
        return str(mark).lower() == code.lower() if isinstance(mark, str | int) else False
    return mark == code and isinstance(mark, bool) == isinstance(code, bool)
