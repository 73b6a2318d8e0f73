"""Serving the page, on loopback only."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import msgspec
from flask import Flask, Response, request
from werkzeug.serving import WSGIRequestHandler, make_server

from outfall.console.feed import Feed
from outfall.console.page import Panel, panels_of, summary_of
from outfall.errors import OutfallError
from outfall.site import Site

_HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, *_: object, **__: object) -> None:
        """The page asks every second."""


@contextmanager
def serve_console(sites: Sequence[Site], port: int = 0, *, replay: bool = False) -> Iterator[str]:
    """Serves from threads of its own, and gives the page's address. Port 0 takes any free one."""
    feeds, stop = [Feed(site, replay) for site in sites], Event()
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise OutfallError(f"cannot serve on port {port}: {error}; choose another with --port") from None
    with listener, ExitStack() as cleanup:
        server = make_server(_HOST, port, _app(feeds), True, request_handler=_QuietHandler, fd=listener.fileno())
        threads = [Thread(target=feed.follow, args=[stop], daemon=True) for feed in feeds]
        for thread in *threads, Thread(target=server.serve_forever, args=[0.1], daemon=True):
            thread.start()
            cleanup.callback(thread.join, 1)
        cleanup.callback(server.shutdown)
        cleanup.callback(stop.set)
        yield f"http://{_HOST}:{listener.getsockname()[1]}/"


def _app(feeds: list[Feed]) -> Flask:
    app = Flask(__name__)
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]  # or a web page could point its own name at this port

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/state")
    def state() -> Response:
        """Every plant, and the trends of the chosen one."""
        chosen = request.args.get("plant", 0, int) % len(feeds)
        plants, panels = [], list[Panel]()
        for number, feed in enumerate(feeds):
            with feed.lock:
                plants.append(summary_of(feed))
                panels += panels_of(feed) if number == chosen else ()
        body = msgspec.json.encode({"plants": plants, "chosen": chosen, "panels": panels})
        return Response(body, mimetype="application/json")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if request.path.endswith(".js") and response.status_code == 200:
            response.mimetype = "text/javascript"  # Windows may have it registered as plain text
        return response

    return app
