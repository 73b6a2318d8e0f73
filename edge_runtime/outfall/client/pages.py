"""Fetching a page from a device: of its record, its model or its settings."""

import msgspec

from outfall.client.session import Session
from outfall.encoding import decode_custom
from outfall.errors import OutfallError
from outfall.protocol.transfer import PAGE_BYTES, PATIENCE_S, Assembly, Fetch, Part, SettingsPage, Slice
from outfall.site import Site
from outfall.site.settings import with_settings


def download(session: Session, part: Part, after: int, patience_s: float = PATIENCE_S) -> bytes:
    page, checksum = Assembly(PAGE_BYTES), None
    while True:
        piece = msgspec.convert(session.request(Fetch(part, after, len(page)), patience_s).data, Slice)
        if len(page) and piece.checksum != checksum:  # it has grown meanwhile
            page = Assembly(PAGE_BYTES)
            continue
        page.add(len(page), piece.data)
        checksum = piece.checksum
        if len(page) >= piece.total:
            return bytes(page.data)


def read_settings(page: bytes) -> SettingsPage:
    try:
        return msgspec.json.decode(page, type=SettingsPage, dec_hook=decode_custom)
    except msgspec.DecodeError as error:
        raise OutfallError(f"the device's settings cannot be read ({error}); use its version of Outfall") from None


def running_site(session: Session, patience_s: float) -> Site:
    """The session's site, with the settings that the device runs."""
    return with_settings(session.site, read_settings(download(session, "settings", 0, patience_s)).settings)
