"""alerts.db: alarm states, the outbox, the history and the audit trail, which change in one transaction."""

import sqlite3

import msgspec
from msgspec import Struct

from outfall.engine.alarms import Alarm, Alarms
from outfall.protocol.messages import Alert, PermitFigure
from outfall.protocol.requests import AuditEntry, Reply, Request
from outfall.site import Site
from outfall.store.database import Database, Statement
from outfall.store.folder import StateFolder
from outfall.store.history import History, Remark, add_history, change_statements, figure_statements
from outfall.times import format_time, parse_time

MOST_WAITING = 50_000  # changes that the broker has not accepted
_MOST_AUDITED = 100_000
_SCHEMA = """
CREATE TABLE alarms (key TEXT PRIMARY KEY, alarm BLOB NOT NULL, alert BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE outbox (sequence INTEGER PRIMARY KEY, alert BLOB NOT NULL);
CREATE TABLE audit (number INTEGER PRIMARY KEY, id TEXT UNIQUE, time INTEGER, by TEXT, action TEXT, ok, message TEXT);
CREATE TABLE verdicts (id TEXT PRIMARY KEY, detector TEXT, start INTEGER, end INTEGER, real INTEGER, note TEXT);
CREATE TABLE notes (one INTEGER PRIMARY KEY, notes BLOB NOT NULL);
"""


def _add_claims(connection: sqlite3.Connection) -> None:
    """Format 1 did not say which stage had raised an alarm."""
    for key, stored in connection.execute("SELECT key, alarm FROM alarms").fetchall():
        alarm = msgspec.json.decode(stored, type=Alarm)
        alarm.infer_claim()
        connection.execute("UPDATE alarms SET alarm = ? WHERE key = ?", (msgspec.json.encode(alarm), key))


class Notes(Struct):
    """The little else that must outlive a restart."""

    maintenance: dict[str, int] = {}  # by tag: until when
    filters: list[str] = []  # what the broker's session is subscribed to
    history_since: int | None = None  # when the history of alerts began


class Verdict(Struct, array_like=True):
    """An operator's word on an event."""

    detector: str
    start: int
    end: int | None  # None while the event lasts
    real: bool
    note: str


class AlertStore:
    """Memory is the working copy, so alerts go on when the disk fails; `commit` stores whatever is still unstored."""

    def __init__(self, folder: StateFolder, site: Site, first_sequence: int) -> None:
        self.database = Database(folder, "alerts.db", [_SCHEMA, _add_claims, add_history], durable=True)
        self.history = History(self.database)
        self.latest: dict[str, Alert] = {}  # by alarm
        self.waiting: dict[int, Alert] = {}  # by sequence, and in its order
        self.overflowed = False
        self.notes = Notes()
        self._unstored: list[Statement] = []
        self._unstored_replies: dict[str, Reply] = {}
        self._remarks: dict[int, Remark] = {}  # by the sequence of a change that is still to be taken
        self._taken: list[Alert] = []  # and not yet given out by `commit`
        alarms = self._load()
        if self.notes.history_since is None:
            self.notes.history_since = first_sequence  # which is the time
            self.save_notes()
        self.alarms = Alarms(site, alarms, max([first_sequence, *(alert.sequence for alert in self.latest.values())]))
        self._refreshes = {alert.key: alert.sequence for alert in self.waiting.values() if alert.refresh}
        self._resets = self.database.resets

    def commit(self) -> list[Alert]:
        """Stores the alarms' new changes, and puts them in the outbox. Returns them."""
        self.store_pending()
        alerts, self._taken = self._taken, []
        return alerts

    def store_pending(self) -> None:
        alerts = self.alarms.take_alerts()
        self._taken += alerts
        for alert in alerts:
            before = self.latest.get(alert.key)
            if not (alert.refresh and before and (before.id, before.state) == (alert.id, alert.state)):
                self.remember(alert, self._remarks.pop(alert.sequence, Remark()))
            if alert.refresh:  # only the newest is worth sending
                self.remove(self._refreshes.get(alert.key, -1))
                self._refreshes[alert.key] = alert.sequence
            self.latest[alert.key] = self.waiting[alert.sequence] = alert
            if alert.kind == "event" and not alert.active:
                ended = "UPDATE verdicts SET end = ? WHERE id = ? AND end IS NULL"
                self._unstored.append((ended, [(self.alarms.by_key[alert.key].ended, alert.id)]))
        if alerts:
            self._store([one for one in alerts if one.sequence in self.waiting], {one.key for one in alerts})
        while len(self.waiting) > MOST_WAITING:
            self.overflowed = True
            self.remove(next(iter(self.waiting)))
        if self._resets != self.database.resets:
            self._resets = self.database.resets
            self._store_everything()
        if self._unstored and self.database.write(*self._unstored):
            self._unstored.clear()
            self._unstored_replies.clear()
        elif len(self._unstored) > 4 * MOST_WAITING:
            self._unstored.clear()
            self._unstored_replies.clear()
            self._store_everything()

    def remark_on_last(self, remark: Remark) -> None:
        """On the change that an operator has just made."""
        self._remarks[self.alarms.sequence] = remark

    def remember(self, change: Alert, remark: Remark) -> None:
        self._unstored += change_statements(change, remark)

    def record_figures(self, figures: list[PermitFigure]) -> None:
        if figures:
            self._unstored += figure_statements(figures)

    def remove(self, sequence: int) -> None:
        """From the outbox."""
        if self.waiting.pop(sequence, None):
            self._unstored.append(("DELETE FROM outbox WHERE sequence = ?", [(sequence,)]))

    def send_all_again(self) -> None:
        """Every alarm's last change: a broker may have forgotten what it retained."""
        self.waiting = dict(sorted((self.waiting | {alert.sequence: alert for alert in self.latest.values()}).items()))

    def save_notes(self) -> None:
        self._unstored.append(("REPLACE INTO notes VALUES (1, ?)", [(msgspec.json.encode(self.notes),)]))

    def record(self, request: Request, reply: Reply, time: int) -> None:
        self._unstored_replies[request.id] = reply
        row = request.id, time, request.by, request.action, reply.ok, reply.message
        self._unstored += [
            ("INSERT OR IGNORE INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", [row]),
            ("DELETE FROM audit WHERE number <= (SELECT max(number) FROM audit) - ?", [(_MOST_AUDITED,)]),
        ]

    def earlier_reply(self, request_id: str) -> Reply | None:
        for ok, message in list(self.database.read("SELECT ok, message FROM audit WHERE id = ?", request_id)):
            return Reply(request_id, bool(ok), message)
        return self._unstored_replies.get(request_id)

    def audit_trail(self, entries: int) -> list[AuditEntry]:
        query = "SELECT time, by, action, ok, message FROM audit ORDER BY number DESC LIMIT ?"
        rows = list(self.database.read(query, entries))[::-1]
        return [AuditEntry(format_time(time), by, action, bool(ok), text) for time, by, action, ok, text in rows]

    def record_verdict(self, alert_id: str, detector: str, start: int, end: int | None, remark: Remark) -> None:
        row = alert_id, detector, start, end, remark.real, remark.note
        self._unstored.append(("REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?)", [row]))

    def verdicts(self) -> list[Verdict]:
        rows = self.database.read("SELECT detector, start, end, real, note FROM verdicts ORDER BY start")
        return [Verdict(name, start, end, bool(real), note) for name, start, end, real, note in rows]

    def _store(self, alerts: list[Alert], keys: set[str]) -> None:
        encode = msgspec.json.encode
        states = [(key, encode(self.alarms.by_key[key]), encode(self.latest[key])) for key in keys]
        self._unstored += [
            ("REPLACE INTO alarms VALUES (?, ?, ?)", states),
            ("REPLACE INTO outbox VALUES (?, ?)", [(alert.sequence, encode(alert)) for alert in alerts]),
        ]

    def _store_everything(self) -> None:
        """As far as memory has it: of the history, only each alarm's last change."""
        self.notes.history_since = max((parse_time(alert.time) for alert in self.latest.values()), default=None)
        for alert in self.latest.values():
            self.remember(alert, Remark())
        self._unstored.append(("DELETE FROM outbox", [()]))
        self._store(list(self.waiting.values()), set(self.latest))
        self.save_notes()

    def _load(self) -> list[Alarm]:
        decode, read = msgspec.json.decode, self.database.read
        try:
            rows = list(read("SELECT key, alarm, alert FROM alarms"))
            alarms = [decode(alarm, type=Alarm) for _, alarm, _ in rows]
            latest = {key: decode(alert, type=Alert) for key, _, alert in rows}
            waiting = {number: decode(alert, type=Alert) for number, alert in read("SELECT * FROM outbox ORDER BY 1")}
            notes = decode(self.database.scalar("SELECT notes FROM notes") or b"{}", type=Notes)
        except (ValueError, TypeError, msgspec.DecodeError) as error:
            self.database.set_aside(error)
            return []
        self.latest, self.waiting, self.notes = latest, waiting, notes
        return alarms
