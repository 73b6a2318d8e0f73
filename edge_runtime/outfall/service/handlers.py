"""What each request does. The code for most is loaded when the first such request comes."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from outfall.engine import commands
from outfall.models.deployment import Deployment
from outfall.models.roles import Outcome
from outfall.protocol.requests import (
    Acknowledge,
    AcknowledgeSeveral,
    EnterResults,
    Maintain,
    Reply,
    Shelve,
    ShowAudit,
    WithdrawResult,
)
from outfall.protocol.transfer import Fetch, Offer, Piece, piece_bytes
from outfall.service.dispatcher import Answer, Dispatcher
from outfall.service.intake import Intake
from outfall.service.link import Link
from outfall.store.alerts import AlertStore
from outfall.store.journal import Journal
from outfall.store.labs import LabStore
from outfall.times import Clock

if TYPE_CHECKING:
    from outfall.models.receiver import Receiver
    from outfall.service.queries import Queries
    from outfall.store.record import RecordPages

_AUDIT_ENTRIES = 200


class Handlers:
    def __init__(
        self,
        deployment: Deployment,
        store: AlertStore,
        journal: Journal,
        labs: LabStore,
        link: Link,
        clock: Clock,
        *,
        rehearsal: bool,
    ) -> None:
        self._deployment, self._store, self._journal, self._labs = deployment, store, journal, labs
        self._link, self._clock, self._rehearsal = link, clock, rehearsal
        self._receiver: Receiver | None = None
        self.queries: Queries | None = None

    def register(
        self, dispatcher: Dispatcher, intake: Intake, now: Callable[[], int], can_see: Callable[[], bool]
    ) -> None:
        self._can_see = can_see
        plant, store = self._deployment.plant, self._store
        dispatcher.serve(Acknowledge, lambda request: self._operate(request, now()))
        dispatcher.serve(AcknowledgeSeveral, lambda request: self._operate(request, now()))
        dispatcher.serve(Shelve, lambda request: self._operate(request, now()))
        dispatcher.serve(Maintain, lambda request: commands.maintain(plant, request, now()))
        dispatcher.serve(EnterResults, lambda request: intake.enter(request, now()))
        dispatcher.serve(WithdrawResult, lambda request: intake.withdraw(request, now()))
        dispatcher.serve(ShowAudit, lambda _: ("The latest actions", store.audit_trail(_AUDIT_ENTRIES)))
        dispatcher.serve(Offer, lambda request: self._receiving().offer(request))
        dispatcher.serve(Piece, self._piece)
        dispatcher.serve(Fetch, self._fetch)

    def tend(self) -> None:
        if self._receiver:
            self._receiver.tend()

    def audit_site_file(self, now: int) -> None:
        """At the start, if it has replaced flashed settings."""
        for message in self._deployment.settings.notices:
            self._store.record(Offer(b"", id=f"file-{now}", by="the site file"), Reply("", True, message), now)

    def undo_settings(self, reason: str) -> None:
        self._receiving().undo_settings(reason)

    def close(self) -> None:
        if self._receiver:
            self._receiver.close()

    def take_query(self, action: str, payload: bytes) -> Reply | None:
        if self.queries is None:
            from outfall.service.queries import Queries

            self.queries = Queries(self._deployment, self._store, self._journal, self._labs, self._link)
        return self.queries.take(action, payload)

    def _operate(self, request: Acknowledge | AcknowledgeSeveral | Shelve, now: int) -> Answer:
        from outfall.service import operators

        if isinstance(request, Shelve):
            return operators.shelve(self._store, request, now)
        if isinstance(request, Acknowledge):
            return operators.acknowledge(self._store, request, now)
        return operators.acknowledge_several(self._store, request, now)

    def _receiving(self) -> "Receiver":
        if self._receiver is None:
            from outfall.models.receiver import Receiver

            self._receiver = Receiver(self._deployment, self._clock, self._audit, self._can_see, self._rehearsal)
        return self._receiver

    @cached_property
    def _record(self) -> "RecordPages":
        from outfall.store.record import RecordPages

        return RecordPages(self._journal, self._labs, self._store, self._deployment.settings.page)

    def _piece(self, request: Piece) -> Answer:
        message, progress = self._receiving().piece(request)
        progress.piece_bytes = piece_bytes(self._link.largest_payload)
        return message, progress

    def _fetch(self, request: Fetch) -> Answer:
        if request.after == request.offset == 0:
            self._deployment.flush()
        return "A slice", self._record.slice(request, piece_bytes(self._link.largest_payload))

    def _audit(self, outcome: Outcome, by: str) -> None:
        reply = Reply(outcome.ticket, bool(outcome.ok), outcome.message)
        self._store.record(Offer(b"", id=outcome.ticket, by=by), reply, self._clock.now())
