"""Flashing a fleet: a canary first, then the rest, until one fails."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from msgspec import Struct

from outfall.client.session import Session
from outfall.errors import OutfallError, suggest
from outfall.models.bundle import Bundle
from outfall.protocol.messages import Status, decode
from outfall.site import Site
from outfall.times import MINUTE, SECOND, roughly
from outfall_training.fleet.signing import OrderSender
from outfall_training.fleet.sites import load_sites, model_of

_SOAK_STEPS = 3  # enough for a model to run more than once


class FlashTarget(Struct, frozen=True):
    site: Site
    model: Path


def plan_rollout(sites: Path, models: Path, canary: str | None, report: Callable[[str], None]) -> list[FlashTarget]:
    """Each path is a file or a folder. The canary is first. Every model is checked before any is sent."""
    targets = []
    for file, site in load_sites(sites).items():
        model = model_of(file, models) if models.is_dir() else models
        if model != models and not model.exists():
            report(f"{site.name}: left as it is, since there is no {model}")
            continue
        try:
            Bundle.load(model).verified_model(site)
        except OutfallError as error:
            raise OutfallError(f"{site.name}: {error}") from None
        targets.append(FlashTarget(site, model))
    if not (names := [target.site.name for target in targets]):
        raise OutfallError(f"{models} has no model for any site; north.toml takes north.outfall")
    if canary is not None and canary not in names:
        raise OutfallError(f"--canary: no site {canary!r} is to be flashed; {suggest(canary, names)}")
    return sorted(targets, key=lambda target: target.site.name != canary)


def roll_out(
    sender: OrderSender, targets: Sequence[FlashTarget], soak: int | None, at_once: int, report: Callable[[str], None]
) -> None:
    """The first target is the canary, which is watched for `soak`. No site is begun after one has failed."""
    failed, untouched, failures = Event(), [], []

    def flash(target: FlashTarget) -> None:
        if failed.is_set():
            untouched.append(target.site.name)
            return
        try:
            if target is targets[0] and sender.output is None:
                _flash_canary(sender, target, soak, report)
            else:
                report(sender.deliver(target.site, target.model.read_bytes()))
        except OutfallError as error:
            failed.set()
            failures.append(f"stopped at {target.site.name}: {error}")

    flash(targets[0])
    with ThreadPoolExecutor(at_once) as pool:
        try:
            list(pool.map(flash, targets[1:]))
        finally:
            failed.set()  # at Ctrl-C, no further site is begun
    if untouched:
        report(f"Not flashed: {', '.join(untouched)}")
    if failures:
        raise OutfallError("\n".join(failures))


def _flash_canary(sender: OrderSender, target: FlashTarget, soak: int | None, report: Callable[[str], None]) -> None:
    site = target.site
    if soak is None:  # a few steps, and the moment that a device may take to report a failure
        soak = min(_SOAK_STEPS * site.step, 30 * MINUTE) + 2 * SECOND
    with Session(site, replay=sender.replay) as session:
        before = session.status()
    report(sender.deliver(site, target.model.read_bytes()))
    report(f"{site.name} is the canary, and is watched for {roughly(soak)}")
    with Session(site, replay=sender.replay) as session:
        _watch_canary(session, before, Bundle.load(target.model).id, soak)


def _watch_canary(session: Session, before: Status | None, model: str, soak: int) -> None:
    """Raises unless the device stays online with the model, and can still see at the end if it could before."""
    latest = _check_running(session.status(), model)
    for message in session.listen(soak / SECOND):
        if message.topic == session.topics.of("status"):
            latest = _check_running(decode(message.payload, Status), model)
    if latest.health == "blind" and before and before.health != "blind":
        raise OutfallError(f"it has gone blind: {'; '.join(latest.problems)}")


def _check_running(status: Status | None, model: str) -> Status:
    if status is None or status.state != "online":
        raise OutfallError("it has gone offline")
    if status.models is None or model not in (status.models.active, status.models.shadow):
        raise OutfallError(f"it no longer runs model {model}; see `outfall status`")
    return status
