"""Sending a bundle up, or the record down, in pieces that fit a packet. Bytes travel as base64."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from outfall.errors import OutfallError
from outfall.protocol.requests import Request, Text
from outfall.site.renames import Lineage

PIECE_BYTES = 45_000  # in base64 and with its topic, this fits a packet of 64 kB
PAGE_BYTES = 64 * 2**20  # of one page of the record, unpacked
PATIENCE_S = 120  # for a link or a device that drops out in the middle

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Part = Literal["steps", "results", "model", "settings"]


class Offer(Request):
    """A signed order."""

    action = "update"

    order: bytes


class Piece(Request):
    """Some of the bundle that an order names; with no `data`, it only asks how far the update is."""

    action = "piece"
    audited = False

    ticket: Text
    offset: Count = 0
    data: bytes = b""
    is_last: bool = False


class UpdateProgress(Struct):
    stage: Literal["unknown", "receiving", "trying", "done"]  # a refusal is the reply's own
    received: Count = 0
    piece_bytes: Count = 0


class Fetch(Request):
    """A slice of one page of the record. Of the journal, the page is the one that follows the position `after`."""

    action = "pull"
    audited = False

    part: Part
    after: Count = 0
    offset: Count = 0


class Slice(Struct):
    data: bytes
    total: Count
    checksum: int  # of the whole page, which may have grown since the last slice


class SettingsPage(Struct, frozen=True):
    """The page `settings`."""

    settings: str
    lineage: Lineage


class Assembly:
    """Pieces in order. One that is out of turn is ignored, and the sender goes on from `len`."""

    def __init__(self, most: int) -> None:
        self.data, self._most = bytearray(), most

    def __len__(self) -> int:
        return len(self.data)

    def add(self, offset: int, piece: bytes) -> bool:
        if offset != len(self.data):
            return False
        if offset + len(piece) > self._most:
            raise OutfallError(f"more than the {self._most:,} bytes that were allowed for have come")
        self.data += piece
        return True


def piece_bytes(largest_payload: int) -> int:
    """Smaller if the broker has announced a lower limit. The rest is for base64 and the other fields."""
    return max(min(PIECE_BYTES, (largest_payload - 300) * 3 // 4), 100)
