"""Home Assistant's MQTT discovery: the site as one device. Loaded only when it is switched on.

Every entity reads one key of one document, which goes out with each status. Home Assistant runs templates, so the keys
are made here, and no name from the site file ever stands in one.
"""

import logging
import re
from collections.abc import Collection
from typing import Any
from zlib import crc32

import msgspec

from outfall import __version__
from outfall.protocol.messages import SILENCE_S, Alert, Estimate, Score, Status
from outfall.protocol.topics import Topics
from outfall.service.link import Link
from outfall.site import Site

log = logging.getLogger("outfall")


class HomeAssistant:
    def __init__(self, site: Site, topics: Topics, link: Link) -> None:
        self._site, self._topics, self._link = site, topics, link
        self._entities: dict[str, dict[str, Any]] = {}  # by key
        self._declare_entities()
        self._states: dict[str, object] = dict.fromkeys(self._entities)  # null shows as unknown

    def connected(self) -> None:
        """The broker may have lost what it retained."""
        site, device = self._site, _key("outfall", self._site.name)
        prefix = site.broker.home_assistant if isinstance(site.broker.home_assistant, str) else "homeassistant"
        announcement = {
            "device": {"identifiers": [device], "name": site.name, "model": "Outfall", "sw_version": __version__},
            "origin": {"name": "Outfall", "sw_version": __version__},
            "state_topic": self._topics.of("home-assistant"),
            "availability_topic": self._topics.of("status"),
            "availability_template": "{{ value_json.state }}",
            "components": {key: entity | {"unique_id": f"{device}_{key}"} for key, entity in self._entities.items()},
        }
        self._publish(f"{prefix}/device/{device}/config", announcement, retain=True)

    def estimate(self, name: str, estimate: Estimate) -> None:
        self._states[_key("prediction", name)] = estimate.value

    def score(self, name: str, score: Score) -> None:
        self._states[_key("score", name)] = score.score

    def alert(self, alert: Alert) -> None:
        """A status follows each change within a second."""

    def status(self, status: Status, alerts: Collection[Alert]) -> None:
        site, states = self._site, self._states
        standing = sorted((alert for alert in alerts if alert.is_annunciated), key=lambda alert: alert.priority)
        states.update(health=status.health, alarms=len(standing), worst=standing[0].severity if standing else "clear")
        raised, quiet = {alert.key for alert in standing}, None if status.health == "blind" else "OFF"
        for kind, names in ("limit", site.limits), ("event", site.detectors):
            states.update({_key(kind, name): "ON" if f"{kind}/{name}" in raised else quiet for name in names})
        states.update({_key("tag", name): tag.value for name, tag in status.tags.items()})
        figures = {figure.limit: figure.value for figure in status.permits}
        states.update({key: figures.get(name) for name in site.limits if (key := _key("permit", name)) in states})
        self._publish(self._topics.of("home-assistant"), states)

    def _declare_entities(self) -> None:
        site = self._site
        self._declare("health", "Health", device_class="enum", options=["ok", "degraded", "blind"])
        self._declare("worst", "Worst alarm", device_class="enum", options=["clear", "info", "warning", "alarm"])
        self._declare_number("alarms", "Active alarms", "")
        for name, tag in site.tags.items():
            self._declare_number(_key("tag", name), site.title(name), tag.unit)
        for name, prediction in site.predictions.items():
            self._declare_number(_key("prediction", name), f"{name} prediction", site.tags[prediction.target].unit)
        for name in site.detectors:
            self._declare_number(_key("score", name), f"{name} event score", "")
            self._declare(_key("event", name), f"{name} event", platform="binary_sensor", device_class="problem")
        for name, limit in site.limits.items():
            self._declare(_key("limit", name), f"{name} limit", platform="binary_sensor", device_class="problem")
            if limit.over or limit.rolling:
                unit = limit.load.unit if limit.load else site.tags[site.tags_of(limit)[0]].unit
                unit = "" if limit.allowed is not None else "%" if limit.removal_from else unit
                self._declare_number(_key("permit", name), f"{name} so far", unit)

    def _declare_number(self, key: str, name: str, unit: str) -> None:
        self._declare(key, name, state_class="measurement", **({"unit_of_measurement": unit} if unit else {}))

    def _declare(self, key: str, name: str, **settings: object) -> None:
        template = f"{{{{ value_json.{key} }}}}"
        entity = {"platform": "sensor", "name": name, "value_template": template, "expire_after": SILENCE_S}
        self._entities[key] = entity | settings

    def _publish(self, topic: str, document: object, *, retain: bool = False) -> None:
        if len(payload := msgspec.json.encode(document)) <= self._link.largest_payload:
            self._link.publish(topic, payload, retain=retain)
        elif retain:  # the broker would end the link
            log.warning("Home Assistant's discovery needs %d bytes; raise the broker's packet limit", len(payload))


def _key(kind: str, name: str) -> str:
    """Home Assistant allows few characters in an id. The checksum keeps apart names that differ only in others."""
    return f"{kind}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}_{crc32(name.encode()):08x}"
