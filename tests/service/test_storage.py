"""What reaches the disk before it is acknowledged, what counts as damage, and who may use a state folder."""

import re
import subprocess
import sys

import pytest

from outfall.store.database import Database
from outfall.store.folder import StateFolder
from tests.programs import need_program

SCHEMA = "CREATE TABLE results (value REAL)"
OPEN_FOLDER = f"""
import sys
from pathlib import Path
from outfall.store.database import Database
from outfall.store.folder import StateFolder
from outfall.files import write_atomically
folder = StateFolder(Path(sys.argv[1]))
database = Database(folder, "results.db", [{SCHEMA!r}], durable=True)
"""


def open_database(folder):
    return Database(folder, "results.db", [SCHEMA], durable=True)


@pytest.fixture
def folder(tmp_path, cleanup):
    """With one result in its database."""
    folder = StateFolder(tmp_path)
    cleanup.callback(folder.close)
    database = open_database(folder)
    assert database.write(("INSERT INTO results VALUES (?)", [(42,)]))
    database.close()
    return folder


@pytest.mark.parametrize(
    "change",
    [
        "assert database.write(('INSERT INTO results VALUES (?)', [(42,)]))",
        "write_atomically(folder.path / 'a/b', b'')",
    ],
)
def test_each_changed_name_has_its_folder_synced_before_the_write_returns(tmp_path, change):
    """A power cut may undo any change to a folder that was not synced, such as the deletion that commits."""
    strace = [need_program("strace"), "-y", "-z", "-o", tmp_path / "calls", "-e", "trace=%file,fsync,fdatasync"]
    subprocess.run([*strace, sys.executable, "-Bc", OPEN_FOLDER + change, tmp_path / "new/state"], check=True)
    changed, unsynced = set(), set()
    for call in (tmp_path / "calls").read_text().splitlines():
        if found := re.match(r'(?:mkdir|rename|unlink).*"(.*)/[^/]*"', call):
            changed.add(found[1])
            unsynced.add(found[1])
        elif found := re.match(r"f(?:data)?sync\(\d+<(.*)>", call):
            unsynced.discard(found[1])
    assert str(tmp_path / "new/state") in changed
    assert not unsynced


@pytest.mark.parametrize("mistake", ["SELEC 1", "SELECT colour FROM results", "DELETE FROM others", "SELECT abs()"])
def test_a_mistake_in_sql_is_reported_and_costs_no_database(folder, mistake, caplog):
    database = open_database(folder)
    assert not database.write((mistake, [()]))
    assert list(database.read(mistake)) == []
    assert database.failure and database.failure in caplog.text
    assert database.scalar("SELECT value FROM results") == 42
    assert not folder.damaged


@pytest.mark.parametrize("offset", [0, 16, 47, 1024], ids=["signature", "page size", "schema format", "a table's page"])
def test_real_corruption_sets_the_database_aside(folder, offset):
    database = open_database(folder)
    content = bytearray(database.path.read_bytes())
    content[offset] = 0xFF
    database.path.write_bytes(content)
    assert database.scalar("SELECT value FROM results") is None
    assert [(folder.path / name).read_bytes() for name in folder.damaged] == [content]
    assert database.write(("INSERT INTO results VALUES (?)", [(43,)]))


def test_a_folder_is_for_one_process_at_a_time(folder):
    def other_process():
        return subprocess.run([sys.executable, "-c", OPEN_FOLDER, folder.path], capture_output=True, text=True)

    assert "another service is using" in other_process().stderr
    folder.close()
    assert other_process().returncode == 0


def test_a_folder_whose_lock_cannot_be_written_still_opens(tmp_path, caplog):
    (tmp_path / "lock").mkdir()  # which stops root too, as a read-only disk does
    StateFolder(tmp_path).close()
    assert "Cannot lock" in caplog.text
