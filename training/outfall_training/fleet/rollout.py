"""Flashing a fleet: a canary first, then the rest, until one fails."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from msgspec import Struct

from outfall.cli.operating import show
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.messages import Status, decode
from outfall.site import Site
from outfall.times import MINUTE, SECOND

_SOAK_STEPS = 3


class Target(Struct, frozen=True):
    site: Site
    model: Path


Flash = Callable[[Target], None]


def usual_soak(site: Site) -> int:
    """A few steps, and the second that a device may take to tell of a failure."""
    return min(_SOAK_STEPS * site.step, 30 * MINUTE) + 2 * SECOND


def watch_canary(session: Session, before: Status | None, model: str, soak: int) -> None:
    """Raises unless the device stays online with the model, and can still see at the end if it could before."""
    latest = _holding(session.status(), model)
    for message in session.listen(soak / SECOND):
        if message.topic == session.topics.of("status"):
            latest = _holding(decode(message.payload, Status), model)
    if latest.health == "blind" and before and before.health != "blind":
        raise OutfallError(f"it has gone blind: {'; '.join(latest.problems)}")


def _holding(status: Status | None, model: str) -> Status:
    if status is None or status.state != "online":
        raise OutfallError("it has gone offline")
    if status.models is None or model not in (status.models.active, status.models.shadow):
        raise OutfallError(f"it no longer runs model {model}; see `outfall status`")
    return status


def roll_out(targets: Sequence[Target], canary: Flash, flash: Flash, at_once: int) -> None:
    """The first target is the canary."""
    failed, untouched, failures = Event(), [], []

    def attempt(target: Target, action: Flash = flash) -> None:
        if failed.is_set():
            untouched.append(target.site.name)
            return
        try:
            action(target)
        except OutfallError as error:
            failed.set()
            failures.append(f"stopped at {target.site.name}: {error}")

    attempt(targets[0], canary)
    with ThreadPoolExecutor(at_once) as pool:
        try:
            list(pool.map(attempt, targets[1:]))
        finally:
            failed.set()  # at Ctrl-C, no further site is begun
    if untouched:
        show(f"Not flashed: {', '.join(untouched)}")
    if failures:
        raise OutfallError("\n".join(failures))
