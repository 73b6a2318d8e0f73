"""Signing an order, and getting it to a device: what flash, promote and rollback share."""

import hashlib
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from nacl.signing import SigningKey

from outfall.cli.arguments import add_replay, add_site
from outfall.cli.operating import show
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.site import Site
from outfall.updates.orders import Action, Order, sign
from outfall.updates.requests import Progress
from outfall.updates.sending import Update, file_name, send
from outfall_training.fleet.keys import read_key
from outfall_training.fleet.sites import load_sites


def add_order_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    add_replay(parser)
    parser.add_argument("--key", type=Path, required=True, help="from `outfall keygen`")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a file or folder, for `outfall install`")


def signed_update(site: Site, action: Action, key: SigningKey, bundle: bytes = b"", *, replay: bool = False) -> Update:
    digest = hashlib.sha256(bundle).hexdigest() if bundle else ""
    order = Order(action, site.name, replay, time.time_ns() // 1_000_000, len(bundle), digest)
    return Update(sign(order, key), bundle)


class Signer:
    def __init__(self, arguments: Namespace, action: Action) -> None:
        self._key, self._action, self._replay = read_key(arguments.key), action, arguments.replay
        self._output: Path | None = arguments.output
        self._is_fleet = arguments.site.is_dir()

    def deliver(self, site: Site, bundle: bytes = b"", on_progress: Callable[[Progress], None] = lambda _: None) -> str:
        """Returns the device's confirmation, or says which file was written."""
        update = signed_update(site, self._action, self._key, bundle, replay=self._replay)
        if self._output is None:
            with Session(site, replay=self._replay) as session:
                return f"{site.name}: {send(session, update, on_progress=on_progress)}"
        path = self._output / file_name(site) if self._is_fleet or self._output.is_dir() else self._output
        if path.is_file() and path.stat().st_size:
            try:
                Update.load(path)
            except OutfallError:
                raise OutfallError(f"{path} exists, and is no signed update; give -o another name") from None
        write_atomically(path, update.to_bytes())
        return f"{site.name}: wrote {path}; on the device, take it in with `outfall install SITE FILE`"


def order_everywhere(arguments: Namespace, action: Action) -> None:
    """One site's refusal does not hold up the others."""
    signer, sites, failures = Signer(arguments, action), load_sites(arguments.site), []
    for site in sites.values():
        try:
            show(signer.deliver(site))
        except OutfallError as error:
            failures.append(str(error))
    if failures:
        raise OutfallError("\n".join(failures))
