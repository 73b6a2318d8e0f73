"""Where requests about models and the record come in. Their code is loaded when the first one does."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from outfall.device.clock import Clock
from outfall.device.desk import Answer, Desk
from outfall.device.ledger import Ledger
from outfall.device.monitor import Monitor
from outfall.protocol.requests import Reply
from outfall.site import Site
from outfall.updates.limits import piece_bytes
from outfall.updates.requests import Fetch, Offer, Piece
from outfall.updates.store import Outcome

if TYPE_CHECKING:
    from outfall.updates.receiver import Receiver
    from outfall.updates.record import Record


class UpdateDesk:
    def __init__(self, site: Site, monitor: Monitor, ledger: Ledger, clock: Clock, *, rehearsal: bool) -> None:
        self._site, self._monitor, self._ledger, self._clock, self._rehearsal = site, monitor, ledger, clock, rehearsal
        self._largest_payload: Callable[[], int] = lambda: 0
        self._receiver: Receiver | None = None
        self._record: Record | None = None

    def open(self, desk: Desk, largest_payload: Callable[[], int]) -> None:
        self._largest_payload = largest_payload
        desk.serve(Offer, lambda request: self._receiving().offer(request))
        desk.serve(Piece, self._piece)
        desk.serve(Fetch, self._fetch)

    def tend(self) -> None:
        self._monitor.deployment.tend()
        if self._receiver:
            self._receiver.tend()

    def close(self) -> None:
        if self._receiver:
            self._receiver.close()
        self._monitor.deployment.close()

    def _receiving(self) -> "Receiver":
        if self._receiver is None:
            from outfall.updates.receiver import Receiver

            self._receiver = Receiver(self._site, self._monitor.deployment, self._clock, self._audit, self._rehearsal)
        return self._receiver

    def _piece(self, request: Piece) -> Answer:
        message, progress = self._receiving().piece(request)
        progress.piece_bytes = piece_bytes(self._largest_payload())
        return message, progress

    def _fetch(self, request: Fetch) -> Answer:
        monitor = self._monitor
        if self._record is None:
            from outfall.updates.record import Record

            self._record = Record(monitor.journal, monitor.labs, self._ledger, monitor.deployment.store.read_active)
        if request.after == request.offset == 0:
            monitor.deployment.flush()
        return "A slice", self._record.slice(request, piece_bytes(self._largest_payload()))

    def _audit(self, outcome: Outcome, by: str) -> None:
        reply = Reply(outcome.ticket, bool(outcome.ok), outcome.message)
        self._ledger.record(Offer(b"", id=outcome.ticket, by=by), reply, self._clock.now())
