"""What a device can be asked about its models and its record. Bytes travel as base64."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from outfall.protocol.requests import Request, Text

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Part = Literal["steps", "results", "model"]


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


class Progress(Struct):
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
