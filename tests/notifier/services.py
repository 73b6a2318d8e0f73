"""An HTTP and an SMTP server on loopback, for Apprise to send to, and the notifier as a process."""

import json
import threading
from contextlib import suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from outfall_training.embedded import free_port
from tests.rig import OUTFALL, Device

SECRET = "hush-4711"


class Webhook:
    """Each person has a path. `faults` gives one an HTTP status to answer with, or "hang"."""

    def __init__(self):
        self.received, self.attempts, self.faults, self._closing = [], [], {}, threading.Event()
        self.before_answer = lambda: None
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if status := webhook._take(self.path.split("/")[1], json.loads(body)):
                    with suppress(OSError):  # the sender may have been killed
                        self.send_response(status)
                        self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _take(self, person, body):
        self.attempts.append(person)
        if (status := self.faults.get(person, 200)) == "hang":
            self._closing.wait()
            return None
        if status == 200:
            self.received.append(SimpleNamespace(person=person, title=body["title"], body=body["message"]))
            self.before_answer()
        return status

    def url(self, person):
        return f"json://outfall:{SECRET}@127.0.0.1:{self._server.server_port}/{person}/{SECRET}"

    def to(self, person):
        return [message for message in self.received if message.person == person]

    def titles(self, person):
        return [message.title for message in self.to(person)]

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


class Mailbox:
    def __init__(self):
        self.received = []
        self._server = Controller(self, hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
        self._server.start()
        self.url = f"mailto://127.0.0.1:{self._server.port}?from=outfall@example.com&to=duty@example.com&mode=insecure"

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        self.received.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def close(self):
        self._server.stop()


class NotifierProcess(Device):
    def __init__(self, site, state, env=None):
        super().__init__(site, state, env=env)
        self.command = [*OUTFALL, "notify", site, "--state", state]
