"""Signed orders, and whether to obey one. Nothing here fetches or stores."""

import hashlib
from base64 import b64decode
from typing import Literal

import msgspec
from msgspec import Struct
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from outfall.errors import OutfallError
from outfall.protocol.messages import decode
from outfall.site import Site
from outfall.times import DAY, format_time, roughly

ORDER_BYTES = 4096
SETTINGS_BYTES = 2**20
ORDER_AHEAD = DAY  # one dated further ahead would lock out every order until then

Action = Literal["activate", "shadow", "promote", "rollback", "discard"]
_PURPOSE = b"outfall order 1\n"  # nothing else that a key has signed can pass for an order


class Order(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A release that does not know one of its fields refuses the whole order."""

    action: Action
    site: str
    rehearsal: bool
    time: int  # the signer's
    size: int = 0  # of what it brings: settings, a bundle, or the one after the other
    sha256: str = ""
    settings: int = 0  # how many of those bytes are settings

    @property
    def brings_bundle(self) -> bool:
        return self.action in ("activate", "shadow")

    def check_bundle(self, data: bytes) -> None:
        if len(data) < self.size:
            raise OutfallError(f"the bundle is cut short, at {len(data):,} of {self.size:,} bytes; send it again")
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise OutfallError("the bundle is not the one that was signed; send it again")


def sign(order: Order, key: SigningKey) -> bytes:
    return bytes(key.sign(_PURPOSE + msgspec.json.encode(order)))


def ticket_of(signed: bytes) -> str:
    """What sender and device call an order."""
    return hashlib.sha256(signed).hexdigest()[:32]


def verify(signed: bytes, site: Site, *, rehearsal: bool) -> tuple[Order, str]:
    """The order, and the key that signed it. Nothing is parsed until the signature is known to be good."""
    body, key = _opened(signed, site.updates.keys)
    if not body.startswith(_PURPOSE) or (order := decode(body.removeprefix(_PURPOSE), Order)) is None:
        raise OutfallError("the order is in a form that this Outfall does not know; upgrade Outfall on the device")
    if order.site != site.name:
        raise OutfallError(f"the order was signed for the site {order.site!r}; sign one with this site's file")
    if order.rehearsal != rehearsal:
        signed_for, mend = ("a rehearsal", "without") if order.rehearsal else ("the live service", "with")
        raise OutfallError(f"the order was signed for {signed_for}; sign one {mend} --replay")
    return order, key


def check_time(order: Order, newest: int, now: int) -> None:
    if order.time <= newest:
        raise OutfallError(
            f"the order is a replay or is out of date: it must be signed after {format_time(newest)}. "
            "Check the signer's clock, and sign it again"
        )
    if order.time > now + ORDER_AHEAD:
        raise OutfallError(f"the order is dated {roughly(order.time - now)} ahead of the device; check both clocks")


def _opened(signed: bytes, keys: list[str]) -> tuple[bytes, str]:
    if not keys:
        raise OutfallError("the device trusts no key; put the line from KEY.pub in its [updates] trusted_keys")
    if len(signed) > ORDER_BYTES:
        raise OutfallError(f"the order is over {ORDER_BYTES:,} bytes, the limit")
    for key in keys:
        try:
            return VerifyKey(b64decode(key)).verify(signed), key
        except CryptoError:
            continue
    raise OutfallError("the order has no signature from a key in the device's [updates] trusted_keys")
