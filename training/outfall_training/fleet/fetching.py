"""Getting the pages of a device's record: over MQTT, or from a copy of its state folder."""

import zlib
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from outfall.cli.arguments import add_replay
from outfall.client.session import Session
from outfall.device.journal import Journal
from outfall.device.labs import LabBook
from outfall.device.ledger import Ledger
from outfall.encoding import unpack
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.updates.limits import PAGE_BYTES
from outfall.updates.record import Record
from outfall.updates.requests import Fetch, Part, Slice
from outfall.updates.sending import PATIENCE_S
from outfall.updates.store import ModelStore
from outfall.updates.viewing import FolderView

T = TypeVar("T")
Pages = Callable[[Part, int], bytes]


def add_source_arguments(parser: ArgumentParser) -> None:
    add_replay(parser)
    parser.add_argument("--state", type=Path, metavar="DIR", help="read a copy of the state folder, not the device")


@contextmanager
def open_record(site: Site, state: Path | None, *, replay: bool) -> Iterator[Pages]:
    if state is None:
        with Session(site, replay=replay) as session:
            session.request(
                Fetch("steps", after=2**61)
            )  # a device that is not there shows quickly, unlike one that drops out later
            yield partial(_download, session)
        return
    for name in "journal.db", "labs.db", "alerts.db":
        if not (state / name).is_file():
            raise OutfallError(f"{state} has no {name}; copy the whole folder that `outfall run --state` names")
    folder = FolderView(state)
    journal, labs, ledger = Journal(folder, site), LabBook(folder, 0), Ledger(folder, 0)
    record = Record(journal, labs, ledger, lambda: ModelStore(folder).read_active())
    databases = journal.database, labs.database, ledger.database

    def page(part: Part, after: int) -> bytes:
        found = record.page(part, after)
        if failure := next((database.failure for database in databases if database.failure), None):
            raise OutfallError(f"cannot read {state} ({failure}); SQLite needs a copy that it may write to")
        return found

    try:
        yield page
    finally:
        for database in databases:
            database.close()


def read_page(page: bytes, kind: type[T]) -> T:
    try:
        return unpack(zlib.decompressobj().decompress(page, PAGE_BYTES), kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise OutfallError(f"the device's record cannot be read ({error}); use its version of Outfall") from None


def _download(session: Session, part: Part, after: int) -> bytes:
    page, checksum = bytearray(), None
    while len(page) <= PAGE_BYTES:
        piece = msgspec.convert(session.request(Fetch(part, after, len(page)), PATIENCE_S).data, Slice)
        if page and piece.checksum != checksum:  # it has grown meanwhile
            page.clear()
            continue
        page += piece.data
        checksum = piece.checksum
        if len(page) >= piece.total:
            return bytes(page)
    raise OutfallError(f"{session.site.name} sent a page of over {PAGE_BYTES >> 20} MB, the limit")
