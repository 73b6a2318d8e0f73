"""Trying the broker with the service's own link: the same session, last will and subscriptions, under another id."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from outfall.client.session import Session, find_protocol
from outfall.doctor import CheckResult, Verdict
from outfall.doctor.tags import TagListener
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Message
from outfall.protocol.requests import PING, Reply, Request
from outfall.protocol.topics import Topics
from outfall.service.link import Link, service_subscriptions
from outfall.site import Site
from outfall.times import SECOND, Duration, format_time

_ECHO_S, _CONNECT_S = 3, 15
_SMALLEST_PAYLOAD = 1024  # an alert without its evidence, or a status without its lists

logging.getLogger("outfall").addHandler(logging.NullHandler())  # what the link logs is in the results


def check_broker(site: Site, tags: TagListener, listen: int, *, as_device: bool) -> Iterator[CheckResult]:
    """Raises if there is no link. Unless `as_device`, the login may be an operator's, which cannot publish alerts."""
    if (protocol := find_protocol(site)) != site.broker.protocol:
        raise OutfallError(f'{site.broker.url} speaks only MQTT {protocol}; set protocol = "{protocol}" in [broker]')
    trial = _LinkTrial(site, tags)
    try:
        yield from trial.connect()
        if listen:
            yield CheckResult("note", "tags", f"listening for {Duration(listen)}")
            yield from trial.listen(listen / SECOND)
        yield from trial.check_outputs("FAIL" if as_device else "warn")  # last, as some brokers disconnect for it
    finally:
        trial.close()


class _LinkTrial:
    def __init__(self, site: Site, tags: TagListener) -> None:
        self._site, self._tags, self._topics = site, tags, Topics(site.name)
        self._token = secrets.token_hex(4)
        self._client_id = f"{self._topics.client_id}-{self._token}"
        self._link = Link(site, self._topics, self._client_id, self)
        self._was_let_in, self._drops = False, 0
        self._echoes: set[bytes] = set()
        self._denials: dict[int, str] = {}  # by packet id

    def connect(self) -> Iterator[CheckResult]:
        link, broker = self._link, self._site.broker
        self._run(_CONNECT_S, until=lambda: link.ready or link.problem)
        if not self._was_let_in and broker.protocol == "3.1.1":
            needs = "a lasting session, and a retained last will at QoS 1"
            raise OutfallError(f'{broker.url} refuses {needs}; allow them, or set protocol = "5" to do without')
        if not link.ready:
            raise OutfallError(link.problem or f"{broker.url} does not answer")
        if link.problem:
            yield CheckResult("FAIL", "broker", link.problem)
        if link.largest_payload < _SMALLEST_PAYLOAD:
            raise OutfallError("the broker's packet limit has no room for an alert; raise it to 64 kB or more")
        started = time.monotonic()
        if fault := self._round_trip(Request(id=self._token), "commands", PING):
            yield CheckResult("FAIL", "broker", fault)
        else:
            took_ms = (time.monotonic() - started) * SECOND
            yield CheckResult("ok", "broker", f"{broker.url}, a round trip took {took_ms:.0f} ms")
        yield from (CheckResult("warn", "broker limit", text) for text in link.capabilities.shortfalls())

    def listen(self, seconds: float) -> Iterator[CheckResult]:
        drops, deadline, rebirths = self._drops, time.monotonic() + seconds, {}
        while (left := deadline - time.monotonic()) > 0:
            for topic, payload in self._tags.router.outgoing():
                rebirths[self._link.publish(topic, payload, qos=1)] = topic
            self._run(min(left, 1))
        if self._drops > drops:
            yield CheckResult("FAIL", "broker", f"the link dropped while listening: {self._link.last_drop}")
        denials = {_denied(rebirths[packet], why) for packet, why in self._denials.items() if packet in rebirths}
        yield from (CheckResult("FAIL", "broker", text) for text in sorted(denials))

    def check_outputs(self, verdict: Verdict) -> Iterator[CheckResult]:
        now, text = format_time(round(time.time()) * SECOND), "A test by `outfall doctor`; nothing is wrong"
        alert = Alert(self._token, 0, "system", "doctor", now, now, False, "normal", "info", text, {})
        fault = self._round_trip(Reply(PING, True, self._token), "replies", PING)
        if fault := fault or self._round_trip(alert, "alerts", alert.kind, alert.name):
            yield CheckResult(verdict, "device login", f"{fault}. The service needs that, and an operator does not")

    def close(self) -> None:
        self._link.close(with_will=False)
        with suppress(OutfallError), Session(self._site, client_id=self._client_id):
            pass  # a clean connection under the same id deletes the session, which would fill with readings

    def _round_trip(self, message: Message, *levels: str) -> str | None:
        """Returns the fault. A refused subscription can look granted, so only an echo shows the rights."""
        self._run(_CONNECT_S, until=lambda: self._link.ready)
        topic, payload, drops = self._topics.of(*levels), msgspec.json.encode(message), self._drops
        packet = self._link.publish(topic, payload, qos=1)
        self._run(_ECHO_S, until=lambda: payload in self._echoes or packet in self._denials or self._drops > drops)
        if payload in self._echoes:
            return None
        if packet in self._denials or self._drops > drops:
            return _denied(topic, self._denials.pop(packet, "it disconnected us"))
        return f"a message to {topic} did not come back; let this login read and write that topic"

    def _run(self, seconds: float, until: Callable[[], object] = bool) -> None:
        deadline = time.monotonic() + seconds
        while not until() and (left := deadline - time.monotonic()) > 0:
            self._link.poll(min(left, 1))
            self._link.acknowledge()
            self._link.tend()

    # What the link asks, and what it tells.

    def last_will(self) -> tuple[str, bytes]:
        return self._topics.of("commands", PING), msgspec.json.encode(Request())  # which the service ignores

    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        self._was_let_in = True
        return service_subscriptions(self._site, self._topics, self._tags.router.filters), []

    def on_ready(self) -> None:
        self._denials.clear()  # packet ids begin again

    def on_lost(self) -> None:
        self._drops += 1

    def on_message(self, topic: str, payload: bytes, retained: bool, queued: bool) -> None:
        if not topic.startswith(self._topics.root + "/"):
            self._tags.hear(topic, payload, retained, round(time.time() * SECOND))
        elif self._token.encode() in payload:
            self._echoes.add(payload)

    def on_answer(self, packet: int, denial: str | None) -> None:
        if denial:
            self._denials[packet] = denial


def _denied(topic: str, why: str) -> str:
    return f"the broker did not let us publish to {topic}: {why}; check its access list"
