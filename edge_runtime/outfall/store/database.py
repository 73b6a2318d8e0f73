"""A SQLite file that a damaged or full disk cannot take the service down with."""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec

from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.store.folder import StateFolder

log = logging.getLogger("outfall")

Migration = str | Callable[[sqlite3.Connection], None]  # statements, or a function
Statement = tuple[str, Iterable[Sequence[Any]]]  # SQL, and the rows to run it for
_FAILURES = sqlite3.Error, OSError, msgspec.DecodeError, zlib.error
_RETRY_S = 1  # what a failed write leaves over grows, and must not be tried again with every message


class Database:
    """A `durable` one syncs every commit and is checked whole at opening; the journal is too big and busy for that."""

    def __init__(self, folder: StateFolder, name: str, migrations: Sequence[Migration], *, durable: bool) -> None:
        """Migration number n, counted from 1, makes format version n."""
        self.path, self._folder, self._migrations, self._durable = folder.path / name, folder, migrations, durable
        self.failure: str | None = None  # why it last could not be read or written
        self.resets = 0  # times that it has been set aside and begun again
        self._connection: sqlite3.Connection | None = None
        self._retry_at = 0.0

    def read(self, query: str, *values: object) -> Iterator[Any]:
        try:
            yield from self._connect().execute(query, values)
        except _FAILURES as error:
            self.close()  # so that `is_sound` looks again
            self._failed(error)

    def scalar(self, query: str, *values: object) -> Any:
        rows = list(self.read(query, *values))
        return rows[0][0] if rows else None

    def write(self, *statements: Statement) -> bool:
        """One transaction. False if it could not be stored, and then the caller keeps it for later."""
        if self.failure and time.monotonic() < self._retry_at:
            return False
        try:
            with self._connect() as connection:
                for sql, rows in statements:
                    connection.executemany(sql, rows)
        except _FAILURES as error:
            self._failed(error)
            self._retry_at = time.monotonic() + _RETRY_S
            return False
        self.failure = None
        return True

    @property
    def is_readable(self) -> bool:
        """As of the last read. A full disk only stops writing."""
        return self._connection is not None or self.failure is None

    def is_sound(self) -> bool:
        """Tries again to open one that could not be opened, since its next write may be days away."""
        return self.failure is None or (self._connection is None and self.write())

    def set_aside(self, why: object) -> None:
        self.close()
        self._folder.set_aside(self.path, why)
        if self.path.exists():
            self.failure = f"{self.path.name} is damaged, and cannot be set aside"
        else:
            self.resets += 1

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _failed(self, error: Exception) -> None:
        if _is_corruption(error) and self.path.exists():
            self.set_aside(error)
        elif (failure := f"{self.path.name}: {getattr(error, 'strerror', error)}") != self.failure:
            log.error("Cannot use %s", failure)
            self.failure = failure

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            if self.path.exists() and not self.path.stat().st_size:  # SQLite would take it for a new one
                self.set_aside("it is empty")
            if not self.path.exists():
                self._create()
            self._connection = self._open()
        return self._connection

    def _create(self) -> None:
        """Built in memory and then put in place, so that a kill never leaves half a database."""
        with closing(sqlite3.connect(":memory:")) as fresh:
            # Small pages: each commit rewrites whole ones, and an SD card wears by the byte.
            fresh.execute("PRAGMA page_size = 1024")
            self._migrate(fresh, 0)
            write_atomically(self.path, fresh.serialize())

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=1)
        try:
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > len(self._migrations):
                raise OutfallError(f"{self.path} has format version {version}, from a newer Outfall; upgrade again")
            connection.execute("PRAGMA cache_size = -256")
            # Deleting the rollback journal is what commits, and only EXTRA waits until that has reached the disk.
            connection.execute(f"PRAGMA synchronous = {'EXTRA' if self._durable else 'NORMAL'}")
            if not self._durable:
                connection.execute("PRAGMA journal_mode = WAL")
            elif (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                damage = sqlite3.DatabaseError(verdict)
                damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
                raise damage
            if version < len(self._migrations):
                connection = connection if self._folder.is_ours else _copy_in_memory(connection)
                self._migrate(connection, version)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        """Each in one transaction, so that a power cut leaves a whole version."""
        for number, migration in enumerate(self._migrations[version:], version + 1):
            with connection:
                connection.execute("BEGIN")
                if callable(migration):
                    migration(connection)
                else:
                    for statement in migration.split(";"):
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {number}")


def _copy_in_memory(connection: sqlite3.Connection) -> sqlite3.Connection:
    with closing(connection):
        connection.backup(copy := sqlite3.connect(":memory:"))
    return copy


def _is_corruption(error: Exception) -> bool:
    """One kind of damage to the header has no code of its own: it shares SQLITE_ERROR with every mistake in SQL."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_unreadable = isinstance(error, msgspec.DecodeError | zlib.error)  # in a migration
    return (
        is_unreadable
        or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or str(error) == "unsupported file format"
    )
