"""The sender's side of an update, and the file that carries one on a USB stick."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from outfall.client.session import NoAnswerError, Session
from outfall.errors import OutfallError
from outfall.models.bundle import MAX_BYTES
from outfall.protocol.orders import ORDER_BYTES, SETTINGS_BYTES, ticket_of
from outfall.protocol.topics import level
from outfall.protocol.transfer import PATIENCE_S, Offer, Piece, UpdateProgress
from outfall.site import Site

_MOST_OFFERS = 3
_POLL_S = 0.05, 1.0
_FILE_START = b"outfall-update "


class Update(Struct, frozen=True):
    """As a file: a line with the signed order in base64, and then what it brings."""

    order: bytes
    bundle: bytes = b""  # settings come first, if it has some

    def to_bytes(self) -> bytes:
        return _FILE_START + b64encode(self.order) + b"\n" + self.bundle

    @classmethod
    def load(cls, path: Path) -> "Update":
        with path.open("rb") as file:
            line = file.readline(2 * ORDER_BYTES)
            bundle = file.read(min(path.stat().st_size, SETTINGS_BYTES + MAX_BYTES + 1))
        try:
            if line.startswith(_FILE_START) and line.endswith(b"\n"):
                return cls(b64decode(line.removeprefix(_FILE_START)), bundle)
        except ValueError:
            pass
        raise OutfallError(f"{path} is no signed update; write one with `outfall flash SITE MODEL --key KEY -o FILE`")


def file_name(site: Site) -> str:
    """One stick can hold a whole fleet's updates."""
    return f"{level(site.name)}.update"


def send(
    session: Session, update: Update, by: str = "", on_progress: Callable[[UpdateProgress], None] = lambda _: None
) -> str:
    """Returns the device's confirmation, and raises its refusal."""
    session.request(Offer(update.order, by=by))
    ticket, offers, pause = ticket_of(update.order), 1, _POLL_S[0]
    request = Piece(ticket)
    while True:
        try:
            reply = session.request(request, PATIENCE_S)
        except NoAnswerError:
            raise NoAnswerError(
                f"{session.site.name} stopped answering in the middle of the update; `outfall status` shows which "
                "model runs, and the same command goes on from where this one stopped"
            ) from None
        progress, request = msgspec.convert(reply.data, UpdateProgress), Piece(ticket)
        on_progress(progress)
        if progress.stage == "done":
            return reply.message
        if progress.stage == "receiving":
            end = progress.received + progress.piece_bytes
            request = Piece(
                ticket, progress.received, update.bundle[progress.received : end], end >= len(update.bundle)
            )
        elif progress.stage == "trying":
            time.sleep(pause := min(1.1 * pause, _POLL_S[1]))
        elif (offers := offers + 1) <= _MOST_OFFERS:  # the device has started again
            session.request(Offer(update.order, by=by), PATIENCE_S)
        else:
            raise OutfallError(f"{session.site.name} restarted {_MOST_OFFERS} times during the update; see its log")
