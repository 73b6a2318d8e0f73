"""The unit in a heading."""

import re

from outfall.units import is_unit

_LAST_PART = re.compile(r"(.*?\S)(?: ?\((.+)\)| ?\[(.+)\]|(?:,| in|) ([^ ]*[/°%][^ ]*|NTU|FNU|MGD|mV|ppm))")


def split_unit(heading: str) -> tuple[str, str]:
    """`NH4 (mg/l)` is NH4 in mg/l, but `COD (inlet)` is all name."""
    if len(heading) <= 200 and (match := _LAST_PART.fullmatch(heading)):
        unit = match[2] or match[3] or match[4]
        if is_unit(unit) and (len(unit) > 1 or not unit.isupper()):  # `Flow (A)` is more often line A than amperes
            return match[1], unit
    return heading, ""
