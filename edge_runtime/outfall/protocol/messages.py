"""What the service publishes. docs/schemas/ is generated from these."""

from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import UNSET, Struct, UnsetType

T = TypeVar("T")

Kind = Literal["event", "limit", "sensor", "model", "system"]
Severity = Literal["info", "warning", "alarm"]
AlertState = Literal["unacknowledged", "acknowledged", "returned", "shelved", "suppressed", "out_of_service", "normal"]
Health = Literal["ok", "degraded", "blind"]

HEARTBEAT_S = 15
MISSED_HEARTBEATS = 4  # and then the sender counts as silent
SILENCE_S = MISSED_HEARTBEATS * HEARTBEAT_S


class Message(Struct, kw_only=True):
    schema: Literal[1] = 1


class Alert(Message):
    """One change of an alarm, on `alerts/<kind>/<name>`."""

    id: str
    sequence: int  # rises with every change at a site: a copy has the same number
    kind: Kind
    name: str
    time: str
    raised: str
    active: bool
    state: AlertState
    severity: Severity
    message: str
    evidence: dict[str, Any]
    by: str | None = None  # the operator behind this change
    shelved_until: str | None = None
    refresh: bool | UnsetType = UNSET  # true if only the message and evidence are new; otherwise left out

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def is_annunciated(self) -> bool:
        """Active, and not shelved, suppressed or out of service."""
        return self.state in ("unacknowledged", "acknowledged")

    @property
    def priority(self) -> tuple[int, int, bool, int]:
        """Sorts the most urgent first: those annunciated, those that ended unacknowledged, those set aside."""
        group = 0 if self.is_annunciated else 1 if self.state == "returned" else 2
        return group, -get_args(Severity).index(self.severity), self.state != "unacknowledged", -self.sequence


class Estimate(Message):
    """One step of a prediction, on `predictions/<name>`."""

    time: str
    about: str  # time + horizon
    value: float | None
    low: float | None
    high: float | None
    unit: str
    model: str | None
    degraded: bool = False
    reason: str | None = None  # why the value is null or degraded
    chances: dict[str, float] = {}  # of passing each limit on this prediction


class Score(Message):
    """A detector's score, on `detections/<name>`. It is not a probability."""

    time: str
    score: float | None
    hrl: float
    model: str


class LabEntry(Message):
    """A lab result that the device has stored, on `labs/<tag>`."""

    time: str
    sampled: str
    value: float
    unit: str
    censored: int = 0  # 1 if the lab gave `>value`; -1 if it was under the detection limit
    withdrawn: bool | UnsetType = UNSET  # true if this result has been taken back; otherwise left out


class PermitFigure(Message):
    """A limit's window, on `permits/<name>`: as it stands, or once it has closed."""

    limit: str
    start: str
    end: str
    final: bool
    value: float | None  # the statistic; with `allowed`, the number of samples past the bound
    breached: bool | None  # if it closed now
    samples: int
    statistic: str
    unit: str
    min: float | None
    max: float | None
    remark: str  # what is left of the limit, in words
    previous: "PermitFigure | None" = None  # the last final figure


class TagStatus(Struct):
    state: str  # `ok`, or what is wrong
    value: float | None
    age_s: float | None  # since it was last heard, or a lab tag was last sampled


class Rejections(Struct):
    count: int
    last: str


class Models(Struct):
    active: str | None = None
    previous: str | None = None
    shadow: str | None = None
    rmse: dict[str, dict[str, float]] = {}  # by prediction: the active and the shadow model on the same results


class Learning(Struct):
    """What a prediction or a detector with no model has to learn from, and the least that a first model needs."""

    has: int
    needs: int
    of: str

    def __str__(self) -> str:
        return f"it has {self.has:,} {self.of}, and needs {self.needs:,}"


class Status(Message):
    """The heartbeat, on `status`. In the last will, only `state` is current."""

    state: Literal["online", "offline"]
    model: str | None = None
    received: int = 0
    time: str | None = None
    heartbeat_s: float | None = None  # the next one is due within this
    health: Health = "blind"
    problems: list[str] = []
    last_step: str | None = None
    tags: dict[str, TagStatus] = {}
    rejected: int = 0
    rejections: dict[str, Rejections] = {}  # by topic
    outbox: int = 0  # alerts that the broker has not accepted yet
    models: Models | None = None
    learning: dict[str, Learning] = {}  # by `predictions.NAME` and `detectors.NAME`
    settings: str | None = None  # a digest of those that run
    on_probation: bool = False  # they were flashed, and are undone if the device cannot see with them
    version: str | None = None
    permits: list[PermitFigure] = []
    alarms: list[Alert] | None = None  # all that are not `normal`, by priority and without evidence; null if unknown
    more_alarms: int = 0  # left out of `alarms` for lack of room
    sequence: int = 0  # of the newest change that `alarms` takes in


class RuleStatus(Struct):
    failure: str | None  # why its last message did not go out
    waiting: int  # alarms that it has yet to tell of
    last_sent: str | None  # since the notifier started


class NotifierStatus(Message):
    """The heartbeat of `outfall notify`, on `notifier`."""

    state: Literal["online", "offline"]
    time: str | None = None
    heartbeat_s: float = HEARTBEAT_S
    rules: dict[str, RuleStatus] = {}
    problems: list[str] = []


def decode(payload: bytes | bytearray, kind: type[T]) -> T | None:
    """None if it is no such message: anyone with the rights can publish anything."""
    try:
        return msgspec.json.decode(payload, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
