"""The part of alerts.db that is only looked back on: every alert's changes, and the permits' final figures."""

import sqlite3
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from outfall.protocol.messages import Alert, PermitFigure
from outfall.store.database import Database, Statement
from outfall.times import format_time, parse_time

if TYPE_CHECKING:
    from outfall.protocol.queries import ShowAlerts

MOST_CHANGES = 50_000  # about 40 MB: four years of ten alerts a day
_MOST_FIGURES = 50_000
_SCHEMA = """
CREATE TABLE occurrences (id TEXT PRIMARY KEY, key TEXT, raised INTEGER, ended INTEGER, last INTEGER) WITHOUT ROWID;
CREATE INDEX by_last ON occurrences (last);
CREATE TABLE changes (number INTEGER PRIMARY KEY, id TEXT, note TEXT, real INTEGER, alert BLOB NOT NULL);
CREATE INDEX by_alert ON changes (id);
CREATE TABLE figures (number INTEGER PRIMARY KEY, name TEXT, end INTEGER, figure BLOB NOT NULL, UNIQUE (end, name))
"""
_OCCURRENCE = """
INSERT INTO occurrences VALUES (?1, ?2, ?3, ?4, (SELECT max(number) FROM changes))
ON CONFLICT DO UPDATE SET ended = iif(?4 IS NULL, NULL, coalesce(ended, ?4)), last = excluded.last
"""
_OLDEST = "(SELECT max(number) FROM changes) - ?"
_CHOSEN = """
SELECT id FROM occurrences WHERE raised <= ?1 AND coalesce(ended > ?2, 1) AND ?3 IN ('', id, key) AND key LIKE ?4
ORDER BY raised DESC LIMIT ?5
"""


class Remark(Struct, frozen=True):
    """What an operator said with an action."""

    note: str = ""
    real: bool | None = None


class StoredChange(Struct, frozen=True):
    number: int
    remark: Remark
    alert: Alert


def add_history(connection: sqlite3.Connection) -> None:
    """Format 2 knew only each alarm's last change, those still in the outbox, and the times of judged events."""
    for statement in _SCHEMA.split(";"):
        connection.execute(statement)
    stored = connection.execute("SELECT alert FROM outbox UNION SELECT alert FROM alarms")
    alerts = sorted((msgspec.json.decode(alert, type=Alert) for (alert,) in stored), key=lambda one: one.sequence)
    last, verdicts = {alert.id: alert for alert in alerts}, []
    for alert_id, name, start, end, real, note in connection.execute("SELECT * FROM verdicts ORDER BY start"):
        judged = last.get(alert_id) or Alert(
            alert_id, 0, "event", name, format_time(end or start), format_time(start), False, "normal", "alarm",
            "Ended: An event of which an earlier release kept only the verdict", {},
        )  # fmt: skip
        verdicts += change_statements(replace(judged, by=None), Remark(note, bool(real)))
    for sql, rows in [*(one for alert in alerts for one in change_statements(alert, Remark())), *verdicts]:
        connection.executemany(sql, rows)


def change_statements(alert: Alert, remark: Remark) -> list[Statement]:
    """They add the change, and drop the oldest. An alert that is still active keeps its last change, however old."""
    ended = None if alert.active else parse_time(alert.time)
    standing = "coalesce((SELECT ended IS NULL AND last = number FROM occurrences WHERE id = changes.id), 0)"
    change = alert.id, remark.note, remark.real, msgspec.json.encode(alert)
    return [
        ("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)", [change]),
        (_OCCURRENCE, [(alert.id, alert.key, parse_time(alert.raised), ended)]),
        (f"DELETE FROM changes WHERE number <= {_OLDEST} AND NOT {standing}", [(MOST_CHANGES,)]),
        (f"DELETE FROM occurrences WHERE last <= {_OLDEST} AND ended IS NOT NULL", [(MOST_CHANGES,)]),
    ]


def figure_statements(figures: Iterable[PermitFigure]) -> list[Statement]:
    """A later figure for a window is a correction."""
    rows = [(one.limit, parse_time(one.end), msgspec.json.encode(replace(one, previous=None))) for one in figures]
    return [
        ("REPLACE INTO figures VALUES (NULL, ?, ?, ?)", rows),
        ("DELETE FROM figures WHERE number <= (SELECT max(number) FROM figures) - ?", [(_MOST_FIGURES,)]),
    ]


class History:
    """Reads what the statements above have stored."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def changes(self, query: "ShowAlerts", after: int, most: int) -> list[StoredChange]:
        numbers = f"SELECT number FROM changes WHERE id IN ({_CHOSEN}) AND number > ?6 ORDER BY number LIMIT ?7"
        return self._select(f"number IN ({numbers}) ORDER BY number", *_choice(query), after, most)

    def chosen(self, query: "ShowAlerts") -> set[str]:
        return {alert_id for (alert_id,) in self._database.read(_CHOSEN, *_choice(query))}

    def last_change(self, alert_id: str) -> Alert | None:
        found = self._select("number = (SELECT last FROM occurrences WHERE id = ?)", alert_id)
        return found[0].alert if found else None

    def unjudged(self, key: str, since: int) -> list[Alert]:
        """The last change of each such event that has ended since then."""
        where = "key = ? AND ended > ? AND id NOT IN (SELECT id FROM verdicts)"
        found = self._select(f"number IN (SELECT last FROM occurrences WHERE {where}) ORDER BY number", key, since)
        return [change.alert for change in found]

    def unseen(self, most: int) -> list[Alert]:
        """The last change of the latest alerts that ended unacknowledged."""
        where = "number IN (SELECT last FROM occurrences) AND json_extract(CAST(alert AS TEXT), '$.state') = 'returned'"
        return [change.alert for change in self._select(f"{where} ORDER BY number DESC LIMIT ?", most)]

    def ended(self, alert_id: str) -> int | None:
        ended: int | None = self._database.scalar("SELECT ended FROM occurrences WHERE id = ?", alert_id)
        return ended

    def dropped_until(self) -> int:
        """The time of the oldest change, if older ones have had to make room."""
        oldest = self._select(f"number = {_OLDEST} + 1 AND number > 1", MOST_CHANGES)
        return parse_time(oldest[0].alert.time) if oldest else 0

    def figures(self, start: int, end: int, after: int, most: int) -> list[tuple[int, PermitFigure]]:
        query = "SELECT number, figure FROM figures WHERE end > ? AND end <= ? AND number > ? ORDER BY number LIMIT ?"
        rows = self._database.read(query, start, end, after, most)
        return [(number, msgspec.json.decode(figure, type=PermitFigure)) for number, figure in rows]

    def _select(self, where: str, *values: object) -> list[StoredChange]:
        rows = self._database.read(f"SELECT number, note, real, alert FROM changes WHERE {where}", *values)
        return [
            StoredChange(number, Remark(note, None if real is None else bool(real)), msgspec.json.decode(a, type=Alert))
            for number, note, real, a in rows
        ]


def _choice(query: "ShowAlerts") -> tuple[object, ...]:
    return query.end, query.start, query.alert, f"{query.kind or ''}%", query.newest or -1
