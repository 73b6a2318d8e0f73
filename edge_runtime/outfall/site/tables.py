"""The tables of a site file, each with the checks that need no other table."""

import math
import re
from datetime import time
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, field, structs

from outfall.times import Duration
from outfall.units import same_unit, unit_key

SPARKPLUG = "spBv1.0/"  # how its topics start
PUBLIC_KEY = re.compile(r"\s*outfall-ed25519 ([A-Za-z0-9+/]{43}=)(\s.*)?", re.DOTALL)  # a comment may follow
_PORTS = {"mqtt": 1883, "mqtts": 8883}

Keys = str | tuple[str, ...]  # one key, or several to try in turn; letter case does not matter
Code = bool | int | str | tuple[int, int]  # a pair is a range, with both ends


class Composite(Struct, frozen=True):
    """A sample collected over a window that ends on the result's date."""

    hours: float = 24
    ends: str = "00:00"
    flow: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.hours <= 168:
            raise ValueError("hours must be above 0 and at most 168")
        try:
            time.fromisoformat(self.ends)
        except ValueError:
            raise ValueError(f'ends = {self.ends!r} is not a time of day; write it like "08:00"') from None


class Scale(Struct, frozen=True):
    """A straight line from what the gateway sends to the tag's unit. History is never scaled."""

    raw: tuple[float, float] = field(name="from")
    scaled: tuple[float, float] = field(name="to")

    def __post_init__(self) -> None:
        for key, (first, second) in ("from", self.raw), ("to", self.scaled):
            if first == second or not math.isfinite(second - first):
                raise ValueError(f"`{key}` must be two different, finite numbers")


class Conversion(Struct, frozen=True, forbid_unknown_fields=True):
    """From an earlier unit to the tag's: value × factor + offset."""

    unit: str
    factor: float
    offset: float = 0

    def __post_init__(self) -> None:
        if not (0 < self.factor < math.inf and math.isfinite(self.offset)):
            raise ValueError("factor must be above 0, and offset a number; from g/L to mg/L the factor is 1000")


class Tag(Struct, frozen=True, omit_defaults=True):
    """[tags.NAME]: one measured quantity, where it comes from, and how to read it."""

    unit: str = ""
    description: str = ""  # what alerts call it
    formula: str | None = None
    sensor_range: tuple[float, float] | None = None
    stale_after: Duration | None = None
    stuck_after: Duration | None = None  # default: learnt from the longest flat spell in training
    settle: Duration | None = None  # how long readings stay unused after maintenance
    on_change: bool = False  # the source is silent while the value stays the same; always so for Sparkplug
    missing: tuple[float, ...] = (-9999.0,)
    below_limit: float = 0.5  # `<25` counts as this share of 25

    topic: str | None = None
    field: str | None = None
    format: str | None = None
    scale: Scale | None = None
    rebirth: bool = False  # Outfall may ask this tag's Sparkplug node to announce its metrics again

    column: str | None = None
    sheet: str | None = None
    beside: str | None = None  # a column that only its table has
    point: str | None = None  # the sample point, in a long table

    lab_delay: Duration | None = None
    lab_every: Duration | None = None  # default: as often as in the training history
    composite: Composite | None = None

    was: tuple[str | Conversion, ...] = ()  # earlier names, and earlier units

    def __post_init__(self) -> None:
        if self.sensor_range and not self.sensor_range[0] < self.sensor_range[1]:
            raise ValueError("sensor_range must be [lowest, highest]")
        if not 0 <= self.below_limit <= 1:
            raise ValueError("below_limit is a share of the detection limit, from 0 to 1")
        if (self.composite or self.lab_every) and not self.is_lab:
            raise ValueError("composite and lab_every are for lab results; set lab_delay too")
        if self.stuck_after is not None and (self.is_lab or not self.stuck_after):
            raise ValueError("stuck_after must be longer than 0, and is for sensors; lab results have lab_every")
        if self.rebirth and self.topic is not None and not self.is_sparkplug:
            raise ValueError(f"rebirth is for Sparkplug tags, whose topic starts with {SPARKPLUG}")
        if any(same_unit(one.unit, self.unit) for one in self.conversions):
            raise ValueError(f"was converts from {self.unit!r}, which is the unit now; give the earlier one")
        sourced = self.topic, self.field, self.column, self.scale, self.stale_after, self.stuck_after
        if self.formula is not None and any(key is not None for key in sourced):
            raise ValueError(
                "a formula takes no topic, field, column, scale, stale_after or stuck_after; its inputs do"
            )
        if self.is_sparkplug:
            structs.force_setattr(self, "on_change", True)

    @property
    def is_sparkplug(self) -> bool:
        return self.topic is not None and self.topic.startswith(SPARKPLUG)

    @property
    def earlier_names(self) -> list[str]:
        return [one for one in self.was if isinstance(one, str)]

    @property
    def conversions(self) -> list[Conversion]:
        return [one for one in self.was if isinstance(one, Conversion)]

    @property
    def unit_key(self) -> list[tuple[str, int]]:
        """The same for every spelling of its unit."""
        return sorted(unit_key(self.unit)) if self.unit else []

    @property
    def is_sensor(self) -> bool:
        return self.lab_delay is None and self.formula is None

    @property
    def is_lab(self) -> bool:
        return self.lab_delay is not None

    @property
    def bounds(self) -> tuple[float, float]:
        """The values that count as readings. Models work in 32 bits, which larger numbers would overflow."""
        low, high = self.sensor_range or (-math.inf, math.inf)
        return max(low, -1e15), min(high, 1e15)


class Format(Struct, frozen=True):
    """[formats.NAME]: where a gateway's JSON keeps things. A key that is left out takes the usual names."""

    records: Keys | None = None  # holds a list of records, and is no part of their fields' names
    fields: Keys = ()  # holds an object of names and values, and is no part of those names
    name: Keys | None = None
    value: Keys | None = None
    time: Keys | None = None
    quality: Keys | None = None
    good: tuple[Code, ...] | None = None  # every other quality is bad
    error: Keys | None = None  # marks a failed record, or holds an object of failed names
    labels: Keys = ()  # holds an object that tells series of one name apart


class Prediction(Struct, frozen=True):
    """[predictions.NAME]: a soft sensor or a forecast."""

    target: str
    inputs: tuple[str, ...]
    horizon: Duration = Duration(0)
    method: Literal["default", "classic"] = "default"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise ValueError("inputs is empty; list the tags that the prediction is made from")


class Detector(Struct, frozen=True):
    """[detectors.NAME]: an RBF network that watches a group of sensors."""

    inputs: tuple[str, ...]
    false_alarms_per_week: float = 1.0
    labels: str | None = None
    method: Literal["default", "classic"] = "default"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise ValueError("inputs must name at least one tag")
        if not 0 < self.false_alarms_per_week <= 10_000:
            raise ValueError("false_alarms_per_week must be above 0 and at most 10000")


class Trigger(Struct, frozen=True, kw_only=True):
    """Holds while the tag `when` is above or below a value (by default, while it is on), and for `settle` after."""

    when: str
    above: float | None = None
    below: float | None = None
    settle: Duration | None = None


class Maintenance(Trigger, frozen=True):
    """[maintenance.NAME]: sensors that are not used while the trigger holds."""

    tags: tuple[str, ...] = ()  # none: every sensor that is not itself a trigger


class Device(Struct, frozen=True):
    """[device]: how the service keeps time and records."""

    lateness: Duration | None = None
    journal_mb: int = 500

    def __post_init__(self) -> None:
        if self.journal_mb < 1:
            raise ValueError("journal_mb must be at least 1")


class Broker(Struct, frozen=True):
    """[broker]: how to reach MQTT."""

    url: str = "mqtt://127.0.0.1:1883"
    protocol: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    allow_cleartext_password: bool = False
    plain_topics: bool = False
    home_assistant: bool | str = False  # true, or its discovery prefix if that is not the usual one

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise ValueError("url must not hold a login; use username with password_file or password_env")
        parts = urlsplit(self.url)
        if parts.scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError('url must look like "mqtt://host:1883", or "mqtts://host:8883" for TLS')
        if (self.ca_file or self.cert_file or self.key_file) and not self.uses_tls:
            raise ValueError("certificates need a url that starts with mqtts://")
        if isinstance(self.home_assistant, str) and not re.fullmatch(r"[\w-]+(/[\w-]+)*", self.home_assistant):
            raise ValueError('home_assistant must be true, or its discovery prefix, such as "homeassistant"')

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]


class Updates(Struct, frozen=True):
    """[updates]: who may replace the model."""

    trusted_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for number, line in enumerate(self.trusted_keys, 1):
            if not PUBLIC_KEY.fullmatch(line):  # the line is not shown, in case it is the secret one
                raise ValueError(f"trusted_keys: entry {number} is no public key; paste the whole line from KEY.pub")

    @property
    def keys(self) -> list[str]:
        """Each in base64."""
        return [line.split()[1] for line in self.trusted_keys]
