"""`notifier.db`: what the notifier has heard and told, so that a restart repeats nothing."""

import secrets
from pathlib import Path

import msgspec

from outfall.notifier.occurrences import Occurrence
from outfall.notifier.tracker import Notes, Tracker
from outfall.site import Site
from outfall.store.database import Database
from outfall.store.folder import StateFolder

_MIGRATIONS = [
    """CREATE TABLE sites (site TEXT PRIMARY KEY, notes BLOB NOT NULL);
    CREATE TABLE occurrences (site TEXT, key TEXT, occurrence BLOB NOT NULL, PRIMARY KEY (site, key))"""
]
_encode = msgspec.json.Encoder().encode


class State:
    """On a full or read-only disk, the notifier goes on from memory."""

    def __init__(self, path: Path, *, replay: bool) -> None:
        self._folder = StateFolder(path / "notifier", replay=replay)  # given the device's own, it must not lock that
        self.database = Database(self._folder, "notifier.db", _MIGRATIONS, durable=True)
        self._stored_notes: dict[str, bytes] = {}

    def load(self, site: Site, now: int) -> Tracker:
        stored = self.database.scalar("SELECT notes FROM sites WHERE site = ?", site.name)
        rows = list(self.database.read("SELECT key, occurrence FROM occurrences WHERE site = ?", site.name))
        try:
            notes = msgspec.json.decode(stored, type=Notes) if stored else Notes(f"outfall-{secrets.token_hex(6)}", now)
            return Tracker(site, notes, {key: msgspec.json.decode(one, type=Occurrence) for key, one in rows}, now)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self.database.set_aside(error)
            return Tracker(site, Notes(f"outfall-{secrets.token_hex(6)}", now), {}, now)

    def save(self, tracker: Tracker) -> None:
        name, notes, known = tracker.site.name, _encode(tracker.notes), tracker.occurrences
        if not tracker.changed and notes == self._stored_notes.get(name):
            return
        kept = ((name, key, _encode(known[key])) for key in tracker.changed if key in known)
        dropped = ((name, key) for key in tracker.changed if key not in known)
        if self.database.write(
            ("REPLACE INTO sites VALUES (?, ?)", [(name, notes)]),
            ("REPLACE INTO occurrences VALUES (?, ?, ?)", kept),
            ("DELETE FROM occurrences WHERE site = ? AND key = ?", dropped),
        ):
            self._stored_notes[name] = notes
            tracker.changed.clear()

    def close(self) -> None:
        self.database.close()
        self._folder.close()
