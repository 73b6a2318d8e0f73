"""The device's side of an update: from an order, through its pieces and the trial, to the swap."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from outfall.errors import OutfallError, describe_failure
from outfall.models.bundle import MAX_BYTES, bundle_id
from outfall.models.deployment import Deployment
from outfall.models.reflash import Reflash
from outfall.models.roles import Outcome, Roles
from outfall.models.trial import Trial
from outfall.protocol.orders import SETTINGS_BYTES, Order, check_time, ticket_of, verify
from outfall.protocol.transfer import PIECE_BYTES, Assembly, Offer, Piece, UpdateProgress
from outfall.times import HOUR, Clock

log = logging.getLogger("outfall")
_SILENCE = HOUR  # after which the pieces are forgotten


@dataclass
class Job:
    order: Order
    ticket: str
    by: str
    heard: int  # by the monotonic clock
    received: Assembly
    trial: Trial | None = None
    reflash: Reflash | None = None
    undoes: Outcome | None = None  # if the device rolls back by itself: the flash, and why it has failed after all


class Receiver:
    """One order at a time; a newer one replaces it. Nothing of a bundle reaches the disk before it has passed."""

    def __init__(
        self,
        deployment: Deployment,
        clock: Clock,
        audit: Callable[[Outcome, str], None],
        can_see: Callable[[], bool],
        rehearsal: bool,
    ) -> None:
        self._site, self._deployment, self._store = deployment.settings.file, deployment, deployment.store
        self._can_see = can_see
        self._clock, self._audit, self._rehearsal = clock, audit, rehearsal
        self._job: Job | None = None

    def offer(self, request: Offer) -> str:
        order, key = verify(request.order, self._site, rehearsal=self._rehearsal)
        roles, ticket = self._store.roles, ticket_of(request.order)
        if roles.outcome != Outcome(ticket):  # an order that was cut off may be taken up again
            check_time(order, roles.newest_order(self._site.updates.keys), self._clock.wall())
            self._store.commit(replace(roles, signed_at=roles.signed_at | {key: order.time}, outcome=Outcome(ticket)))
        earlier = self._job
        if earlier is None or earlier.ticket != ticket:
            self.close()
            received = Assembly(SETTINGS_BYTES + MAX_BYTES + PIECE_BYTES)
            self._job = Job(order, ticket, request.by, self._clock.elapsed(), received)
            if earlier and earlier.order.sha256 == order.sha256:
                self._job.received = earlier.received
            self._attempt(self._begin, self._job)
        return f"Took the order to {order.action} {order.sha256[:16]}".strip()

    def undo_settings(self, reason: str) -> None:
        """A rollback that nobody ordered. An order that is being tried goes first."""
        if not (self._job and self._job.trial):
            order, last = (
                Order("rollback", self._site.name, self._rehearsal, self._clock.wall()),
                self._store.roles.outcome,
            )
            self._job = Job(order, f"undo-{order.time}", "the device", self._clock.elapsed(), Assembly(0))
            self._job.undoes = Outcome(last.ticket if last else "", False, reason)
            self._store.change(replace(self._store.roles, outcome=Outcome(self._job.ticket)))
            self._attempt(self._begin, self._job)

    def piece(self, request: Piece) -> tuple[str, UpdateProgress]:
        """A piece out of turn is ignored: the answer says where to go on from."""
        if (job := self._job) and job.ticket == request.ticket:
            job.heard = self._clock.elapsed()
            if job.trial is None:
                self._attempt(partial(self._take, request), job)
        self.tend()
        return self._progress(request.ticket)

    def tend(self) -> None:
        if self._job and self._job.trial:
            self._attempt(self._conclude, self._job)
        elif self._job and self._clock.elapsed() - self._job.heard > _SILENCE:
            self._job = None

    def close(self) -> None:
        if self._job and self._job.trial:
            self._job.trial.cancel()

    def _progress(self, ticket: str) -> tuple[str, UpdateProgress]:
        job, outcome = self._job, self._store.roles.outcome
        if job and job.ticket == ticket:
            return "Under way", UpdateProgress("trying" if job.trial else "receiving", len(job.received))
        if outcome is None or outcome.ticket != ticket or outcome.ok is None:
            return "This order is not under way", UpdateProgress("unknown")
        if not outcome.ok:
            raise OutfallError(outcome.message)
        return outcome.message, UpdateProgress("done")

    def _attempt(self, stage: Callable[[Job], None], job: Job) -> None:
        """Runs a stage, and ends the job if that has settled it."""
        try:
            stage(job)
        except Exception as error:  # no update may take the service down
            self._store.change(replace(self._store.roles, outcome=Outcome(job.ticket, False, describe_failure(error))))
        if (outcome := self._store.roles.outcome) and outcome.ok is not None:
            self._job = None
            log.info(
                "The order to %s is %s: %r", job.order.action, "done" if outcome.ok else "refused", outcome.message
            )
            self._audit(self._report_undoing(job.undoes, outcome) if job.undoes else outcome, job.by)

    def _report_undoing(self, flash: Outcome, undoing: Outcome) -> Outcome:
        """The flash's sender may still be waiting, if the settings had cut the link."""
        undone = "were undone" if undoing.ok else "could not be undone"
        message = f"The flashed settings {undone}: {flash.message}. {undoing.message}"
        self._deployment.settings.notices.append(message)
        self._deployment.settings.end_probation()  # or a failure would be tried again every second
        self._store.change(replace(self._store.roles, outcome=replace(flash, message=message)))
        return replace(undoing, message=message)

    def _begin(self, job: Job) -> None:
        action, roles = job.order.action, self._store.roles
        if job.order.brings_bundle:
            if job.order.size - job.order.settings > MAX_BYTES:
                raise OutfallError(f"the bundle is over {MAX_BYTES >> 20} MB, the limit")
            if not 0 <= job.order.settings <= SETTINGS_BYTES * (action == "activate"):
                raise OutfallError(f"settings take at most {SETTINGS_BYTES >> 20} MB, and never run as a shadow")
        elif action == "rollback" and (pair := roles.earlier_pair):
            bundle = None
            if pair.model != self._deployment.model_id:
                bundle = self._store.read(pair.model) if pair.model else b""
            self._try_settings(
                job, Reflash(self._deployment, pair.settings, bundle, is_rollback=True, rehearsal=self._rehearsal)
            )
        elif action == "rollback":
            if roles.previous is None:
                raise OutfallError("there is no previous model; flash the one that you want")
            try:
                job.trial = self._deployment.try_out(self._store.read(roles.previous), in_part=True)
            except OutfallError as error:
                raise OutfallError(f"the previous model cannot run: {error}; flash it again") from None
        elif roles.shadow is None:
            raise OutfallError("there is no shadow model; flash one with --shadow")
        elif action == "promote":
            self._deployment.promote(self._activating(job, roles.shadow))
        else:
            self._deployment.set_shadow(None, _done(job, roles.shadowing(None), f"Dropped the shadow {roles.shadow}"))

    def _take(self, piece: Piece, job: Job) -> None:
        if not job.received.add(piece.offset, piece.data) or not (piece.is_last or len(job.received) > job.order.size):
            return
        job.order.check_bundle(data := bytes(job.received.data))
        if job.order.settings:
            settings, data = data[: job.order.settings].decode(), data[job.order.settings :]
            reflash = Reflash(self._deployment, settings, data or None, is_rollback=False, rehearsal=self._rehearsal)
            if reflash.changes_settings:
                self._try_settings(job, reflash)
                return
            if not data:
                self._store.change(_done(job, self._store.roles, "These settings are active already"))
                return
        if not self._is_in_place(job, bundle_id(data)):
            job.trial = self._deployment.try_out(data)

    def _try_settings(self, job: Job, reflash: Reflash) -> None:
        job.reflash, job.trial = reflash, reflash.try_out()

    def _conclude(self, job: Job) -> None:
        assert job.trial
        if job.reflash:
            if plant := self._deployment.plant_from(job.trial):
                roles, message = job.reflash.roles(plant.model.id, could_see=self._can_see())
                self._deployment.switch(plant, job.reflash.declared, _done(job, roles, message))
        elif self._is_in_place(job, model := job.trial.model_id):  # an automatic rollback may have got there
            job.trial.cancel()
        elif plant := self._deployment.plant_from(job.trial):
            if job.order.action == "shadow":
                roles = _done(job, self._store.roles.shadowing(model), f"Model {model} runs as the shadow")
                self._deployment.set_shadow(plant, roles)
            else:
                self._deployment.activate(plant, self._activating(job, model))

    def _is_in_place(self, job: Job, model: str) -> bool:
        """If so, the job is done."""
        roles, as_shadow = self._store.roles, job.order.action == "shadow"
        if as_shadow and model == roles.active:
            raise OutfallError(f"model {model} is the active one, so it cannot be the shadow too")
        if model != (roles.shadow if as_shadow else self._deployment.model_id):
            return False
        self._store.change(_done(job, roles, f"Model {model} is {'the shadow' if as_shadow else 'active'} already"))
        return True

    def _activating(self, job: Job, model: str) -> Roles:
        roles = self._store.roles.activating(model)
        return _done(
            job, roles, f"Model {model} is active" + f"; the previous is {roles.previous}" * bool(roles.previous)
        )


def _done(job: Job, roles: Roles, message: str) -> Roles:
    """The outcome is stored with the roles, so that a sender learns the truth even after a kill."""
    return replace(roles, outcome=Outcome(job.ticket, True, message))
