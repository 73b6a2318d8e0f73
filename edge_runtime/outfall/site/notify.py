"""[notify.NAME]: whom `outfall notify` tells, of what, and how often."""

import re
from typing import Literal

from msgspec import Struct

from outfall.times import MINUTE, SECOND, Duration

_URL_IN_A_PATH = re.compile(r"\w\w:[/\\]")  # one letter would be a drive


class Rule(Struct, frozen=True, omit_defaults=True):
    """An Apprise URL holds a login, so the site file only says where to find it, and no error quotes these keys."""

    url_file: str | None = None
    url_env: str | None = None
    severity: Literal["info", "warning", "alarm"] = "alarm"  # the lowest that is sent
    kinds: tuple[Literal["event", "limit", "sensor", "model", "system"], ...] | None = None  # default: all
    after: Duration = Duration(0)  # only if nobody has acknowledged it by then
    repeat: Duration | None = None
    outage_after: Duration = Duration(2 * MINUTE)
    daily: str | None = None  # the local time of the "all is well"

    def __post_init__(self) -> None:
        if (self.url_file is None) == (self.url_env is None):
            raise ValueError("give one of url_file and url_env, to say where its Apprise URL is kept")
        if _URL_IN_A_PATH.search(self.url_file or "") or not (self.url_env is None or self.url_env.isidentifier()):
            raise ValueError("url_file names a file, and url_env a variable; the URL is a secret, and goes in there")
        if self.kinds == ():
            raise ValueError("kinds is empty, so nothing would be sent; leave it out to send every kind")
        if self.repeat is not None and self.repeat < SECOND:
            raise ValueError("repeat must be at least 1s; leave it out to send each alarm once")
        if self.daily is not None and not re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", self.daily):
            raise ValueError(f'daily = {self.daily!r} is not a time of day; write it like "08:00"')
