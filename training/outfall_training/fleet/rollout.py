"""Flashing a fleet: a canary first, then the rest, until one fails."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from msgspec import Struct

from outfall.client.pages import running_site
from outfall.client.session import NoAnswerError, Session
from outfall.errors import OutfallError, suggest
from outfall.models.bundle import Bundle, bundle_id
from outfall.payloads import Router
from outfall.protocol.messages import Status, decode
from outfall.site import Site
from outfall.site.settings import changes, settings_id
from outfall.times import MINUTE, SECOND, roughly
from outfall_training.fleet.signing import OrderSender
from outfall_training.fleet.sites import load_sites, model_of

_ANSWER_S = 10
_SOAK_STEPS = 3  # enough for a model to run more than once
_LONGEST_PROBATION, _PROBATION_STEPS = 30 * MINUTE, 40  # whichever is longer


class FlashTarget(Struct, frozen=True):
    site: Site
    model: Path | None  # None: its settings go alone

    def bundle(self) -> bytes:
        return self.model.read_bytes() if self.model else b""


def plan_rollout(
    sites: Path, models: Path | None, canary: str | None, report: Callable[[str], None], *, with_site: bool = False
) -> list[FlashTarget]:
    """Each path is a file or a folder. The canary is first. Every model is checked before any is sent."""
    targets = []
    for file, site in load_sites(sites).items():
        model = model_of(file, models) if models and models.is_dir() else models
        if model and model != models and not model.exists():
            report(f"{site.name}: {'keeps its model' if with_site else 'left as it is'}, since there is no {model}")
            targets += [FlashTarget(site, None)] * with_site
            continue
        try:
            if model:
                Bundle.load(model).verified_model(site)
            if with_site:
                Router(site)
        except OutfallError as error:
            raise OutfallError(f"{site.name}: {error}") from None
        targets.append(FlashTarget(site, model))
    if not (names := [target.site.name for target in targets]):
        raise OutfallError(f"{models} has no model for any site; north.toml takes north.outfall")
    if canary is not None and canary not in names:
        raise OutfallError(f"--canary: no site {canary!r} is to be flashed; {suggest(canary, names)}")
    return sorted(targets, key=lambda target: target.site.name != canary)


def preview(sender: OrderSender, target: FlashTarget) -> list[str]:
    """What the flash will change, by asking the device. A file can be written for one that is out of reach."""
    site, lines = target.site, []
    try:
        with Session(site, replay=sender.replay) as session:
            status = session.status()
            if status is None or status.state != "online":
                raise NoAnswerError(f"{site.name} is not online; see `outfall status`")
            if sender.with_site and status.settings is None:
                raise OutfallError(f"{site.name} has an Outfall that takes no settings; upgrade Outfall on the device")
            if sender.with_site and status.settings != settings_id(site):
                lines = changes(running_site(session, _ANSWER_S), site)
    except OutfallError as error:
        if sender.output is None:
            raise
        return [f"{site.name}: what will change is not known here, and `outfall install` will print it ({error})"]
    if target.model and (model := bundle_id(target.bundle())) != status.model:
        lines.append(f"shadow: {model}" if sender.action == "shadow" else f"model: {status.model or 'none'} -> {model}")
    return [f"{site.name}: {'what will change:' if lines else 'nothing will change'}", *(f"  {one}" for one in lines)]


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
                report(sender.deliver(target.site, target.bundle()))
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
    report(sender.deliver(site, target.bundle()))
    report(f"{site.name} is the canary, and is watched for {roughly(soak)}")
    with Session(site, replay=sender.replay) as session:
        model = bundle_id(target.bundle()) if target.model else None
        _watch_canary(session, before, model, settings_id(site) if sender.with_site else None, soak)


def _watch_canary(session: Session, before: Status | None, model: str | None, settings: str | None, soak: int) -> None:
    """Raises unless the device stays online with what it was sent, and can still see at the end if it could before."""
    latest = _check_running(session.status(), model, settings)
    for message in session.listen(soak / SECOND):
        if message.topic == session.topics.of("status"):
            latest = _check_running(decode(message.payload, Status), model, settings)
    if settings and latest.on_probation:
        latest = _await_probation(session, model, settings)
    if latest.health == "blind" and before and before.health != "blind":
        raise OutfallError(f"it has gone blind: {'; '.join(latest.problems)}")


def _await_probation(session: Session, model: str | None, settings: str) -> Status:
    """Held values can hide bad settings for longer than the soak, and the device knows when they no longer do."""
    for message in session.listen(max(_LONGEST_PROBATION, _PROBATION_STEPS * session.site.step) / SECOND):
        if message.topic == session.topics.of("status"):
            latest = _check_running(decode(message.payload, Status), model, settings)
            if not latest.on_probation:
                return latest
    raise OutfallError("it has not shown that it can see with these settings; see `outfall status`")


def _check_running(status: Status | None, model: str | None, settings: str | None) -> Status:
    if status is None or status.state != "online":
        raise OutfallError("it has gone offline")
    if settings and status.settings != settings:
        raise OutfallError("it no longer runs these settings; see `outfall status --audit`")
    if model and (status.models is None or model not in (status.models.active, status.models.shadow)):
        raise OutfallError(f"it no longer runs model {model}; see `outfall status`")
    return status
