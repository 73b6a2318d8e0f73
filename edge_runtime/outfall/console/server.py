"""Serving the page with Cheroot: on loopback, or on the plant's network with TLS."""

import logging
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

from cheroot import wsgi
from cheroot.errors import FatalSSLAlert
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

from outfall.console.app import LARGEST_BODY, make_app
from outfall.console.feed import Feed
from outfall.console.signin import SignIns
from outfall.errors import OutfallError
from outfall.protocol.connection import is_loopback
from outfall.site import Site

log = logging.getLogger("outfall")

LOOPBACK = "127.0.0.1"
_THREADS = 24  # a request may wait ten seconds for a device
_LARGEST_HEADERS = 32_000


@contextmanager
def serve_console(
    sites: Sequence[Site],
    port: int = 0,
    *,
    replay: bool = False,
    listen: str | None = None,
    certificate: tuple[Path, Path] | None = None,
) -> Iterator[str]:
    """Serves from threads of its own, and gives the page's address. Port 0 takes any free one.

    With `listen`, it needs a `certificate` and its key, and nothing can be read without a sign-in.
    """
    if bool(listen) != bool(certificate):
        raise OutfallError("--listen and --cert go together: on a network, passwords must travel under TLS")
    feeds, stop, host = _feeds(sites, replay), Event(), listen or LOOPBACK
    sign_ins = SignIns(feeds, on_network=bool(listen))
    server = _Server((host, port), make_app(feeds, sign_ins, hosts=None if listen else [LOOPBACK, "localhost"]))
    if certificate:
        server.use_tls(*certificate)
    try:
        server.prepare()
    except (OSError, OverflowError, ValueError) as error:
        advice = "choose another with --port" + ", or check the address" * (not is_loopback(host))
        raise OutfallError(f"cannot serve on {host}, port {port}: {error}; {advice}") from None
    with ExitStack() as cleanup:
        followers = [Thread(target=feed.follow, args=[stop], daemon=True) for feed in feeds.values()]
        for thread in *followers, Thread(target=server.serve, daemon=True):
            thread.start()
            cleanup.callback(thread.join, 1)
        cleanup.callback(server.stop)
        cleanup.callback(stop.set)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        yield f"{'https' if certificate else 'http'}://{name}:{server.bind_addr[1]}/"


def _feeds(sites: Sequence[Site], replay: bool) -> dict[str, Feed]:
    """By the name that the page shows. Sites on different brokers may have the same one."""
    feeds: dict[str, Feed] = {}
    for number, site in enumerate(sites, 1):
        feeds[f"{site.name} ({number})" if site.name in feeds else site.name] = Feed(site, replay)
    return feeds


class _LateHandshake(BuiltinSSLAdapter):
    """Cheroot shakes hands on the one thread that accepts, where a phone that loses its signal would stall all."""

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        try:
            wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        except OSError as error:
            raise FatalSSLAlert(*error.args) from error
        return wrapped, {"wsgi.url_scheme": "https"}


class _Connection(HTTPConnection):
    def communicate(self) -> bool:
        """On a worker's thread. Returns whether to keep the connection."""
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.version() is None:
            try:
                self.socket.do_handshake()
            except OSError:
                return False
        return bool(super().communicate())  # type: ignore[no-untyped-call]


class _Server(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size, max_request_body_size = _LARGEST_HEADERS, LARGEST_BODY
    keep_alive_conn_limit = 200  # a browser keeps several, and a new one costs a handshake

    def __init__(self, address: tuple[str, int], app: Any) -> None:
        super().__init__(address, app, _THREADS, "outfall", request_queue_size=64, shutdown_timeout=1)

    def use_tls(self, certificate: Path, key: Path) -> None:
        try:
            self.ssl_adapter = _LateHandshake(str(certificate), str(key), private_key_password="")
        except OSError as error:
            raise OutfallError(
                f"cannot load {certificate} and {key} ({error}); each must be a readable, unencrypted PEM"
            ) from None

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        """Below an error, it is only a browser that went away."""
        log.log(level if level >= logging.ERROR else logging.DEBUG, msg, exc_info=traceback)
