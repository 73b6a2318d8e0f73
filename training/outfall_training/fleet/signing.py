"""Key files, each one line of text; and signing an order and getting it to a device."""

import hashlib
import os
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct
from nacl.signing import SigningKey

from outfall.client.session import Session
from outfall.client.updates import Update, file_name, send
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.protocol.orders import Action, Order, sign
from outfall.protocol.transfer import UpdateProgress
from outfall.site import Site
from outfall.site.settings import settings_of

_SECRET_KEY = re.compile(r"\s*outfall-ed25519-secret ([A-Za-z0-9+/]{43}=)\s*")


def write_key(path: Path) -> str:
    """Writes the key, and its public half beside it. Returns the line for `trusted_keys`."""
    public_path, key = Path(f"{path}.pub"), SigningKey.generate()
    for existing in path, public_path:
        if os.path.lexists(existing):
            raise OutfallError(f"{existing} exists, and a key is never overwritten; choose another name")
    line = f"outfall-ed25519 {b64encode(bytes(key.verify_key)).decode()}"
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, text in (path, f"outfall-ed25519-secret {b64encode(bytes(key)).decode()}"), (public_path, line):
        with open(target, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(text, file=file)
    return line


def read_key(path: Path) -> SigningKey:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        match = _SECRET_KEY.fullmatch(file.read(1000))
    if match is None:
        raise OutfallError(f"{path} is no secret key; give the file that `outfall keygen -o` named, not its .pub")
    return SigningKey(b64decode(match[1]))


def signed_update(
    site: Site, action: Action, key: SigningKey, bundle: bytes = b"", *, replay: bool = False, with_site: bool = False
) -> Update:
    settings = settings_of(site).encode() if with_site else b""
    digest = hashlib.sha256(data).hexdigest() if (data := settings + bundle) else ""
    order = Order(action, site.name, replay, time.time_ns() // 1_000_000, len(data), digest, len(settings))
    return Update(sign(order, key), data)


class OrderSender(Struct, frozen=True):
    key: SigningKey
    action: Action
    replay: bool = False
    output: Path | None = None  # a file or folder to write the order to, in place of sending it
    is_fleet: bool = False  # the output is then a folder, even if it does not exist yet
    with_site: bool = False

    def deliver(
        self, site: Site, bundle: bytes = b"", on_progress: Callable[[UpdateProgress], None] = lambda _: None
    ) -> str:
        """Returns the device's confirmation, or says which file was written."""
        update = signed_update(site, self.action, self.key, bundle, replay=self.replay, with_site=self.with_site)
        if self.output is None:
            with Session(site, replay=self.replay) as session:
                return f"{site.name}: {send(session, update, on_progress=on_progress)}"
        path = self.output / file_name(site) if self.is_fleet or self.output.is_dir() else self.output
        if path.is_file() and path.stat().st_size:
            try:
                Update.load(path)
            except OutfallError:
                raise OutfallError(f"{path} exists, and is no signed update; give -o another name") from None
        write_atomically(path, update.to_bytes())
        return f"{site.name}: wrote {path}; on the device, take it in with `outfall install SITE FILE`"

    def deliver_to_all(self, sites: Iterable[Site], report: Callable[[str], None]) -> None:
        """One site's refusal does not hold up the others."""
        failures = []
        for site in sites:
            try:
                report(self.deliver(site))
            except OutfallError as error:
                failures.append(str(error))
        if failures:
            raise OutfallError("\n".join(failures))
