"""What a device cannot report about itself: that it is offline, silent or blind, or that its broker is lost."""

from typing import Literal

from outfall.client.view import Standing
from outfall.protocol.messages import SILENCE_S
from outfall.times import SECOND

Outage = Literal["link", "offline", "blind"]

_SHOWN_BY: dict[Standing, Outage] = {
    "no link": "link",
    "no status": "offline",
    "offline": "offline",
    "silent": "offline",
    "blind": "blind",
}
_DISPROVED_BY: dict[Outage, tuple[Standing, ...]] = {
    "link": ("no status", "offline", "silent", "blind", "degraded", "ok"),
    "offline": ("blind", "degraded", "ok"),
    "blind": ("degraded", "ok"),
}
_RECOVERY = 10 * SECOND  # so that a device or a link that fails again and again is one long outage


class Outages:
    """Being unable to see never ends one: an offline device stays so while the broker is lost."""

    def __init__(self, began: dict[Outage, int]) -> None:
        self.began = began
        self.current: Outage | None = "link"
        self._disproved: dict[Outage, int] = {}

    def observe(self, standing: Standing, now: int) -> dict[Outage, int]:
        """Returns those that are now known to be over, with when they ended."""
        fell_silent = standing == "silent" and self.current in (None, "blind")  # so its last status is that old
        self.current = _SHOWN_BY.get(standing)
        if self.current:
            self.began.setdefault(self.current, now - SILENCE_S * SECOND * fell_silent)
        self._disproved = {one: self._disproved.get(one, now) for one in self.began if standing in _DISPROVED_BY[one]}
        over = {one: since for one, since in self._disproved.items() if now - since >= _RECOVERY}
        for one in over:
            del self.began[one]
        return over

    def shift_timers(self, jump: int) -> None:
        for times in self.began, self._disproved:
            for one in times:
                times[one] += jump
