"""What a device can be asked, on `commands/<action>`. It answers on `replies/<id>`."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from outfall.protocol.messages import Message
from outfall.readings import LabResult

PING = "ping"  # on `commands/ping` and `replies/ping`, a client waits only for its own echo
QUERIES = "alerts", "trends", "results", "permits", "coverage"  # the actions in queries.py, which is loaded on need
MOST_RESULTS_AT_ONCE = 1000
Text = Annotated[str, Meta(max_length=500)]
RequestId = Annotated[str, Meta(pattern=r"^[\w-]{0,64}$")]  # also read as ECMAScript, in the schemas
Seconds = Annotated[float, Meta(ge=0, le=366 * 86_400)]


class Request(Message, kw_only=True):
    action: ClassVar[str]
    audited: ClassVar[bool] = True  # if so, it is recorded, and a repeat of its id only gets the same reply
    is_query: ClassVar[bool] = False  # if so, it changes nothing, and is also taken on `queries/<action>`

    id: RequestId = ""
    by: Text = ""


class Reply(Message):
    id: str
    ok: bool
    message: str
    data: Any = None


class Acknowledge(Request):
    action = "ack"

    alert: Text  # KIND/NAME, or the id of an alert, past or present
    real: bool | None = None  # the operator's verdict on an event
    note: Text = ""


class AcknowledgeSeveral(Request):
    """If one of them is not known, none is acknowledged."""

    action = "ack-several"

    alerts: Annotated[tuple[Text, ...], Meta(max_length=1000)] = ()  # each as in `ack`
    ended: bool = False  # also all that have ended unacknowledged
    note: Text = ""


class Shelve(Request):
    """For `seconds`; 0 brings the alert back, and null takes it out of service until then."""

    action = "shelve"

    alert: Text
    seconds: Seconds | None
    note: Text = ""


class Maintain(Request):
    """For `seconds`; 0 ends it."""

    action = "maintain"

    tag: Text
    seconds: Seconds


class EnteredResult(Struct):
    tag: Text
    value: float
    sampled: Text
    censored: Literal[-1, 0, 1] = 0  # 1 for `>value`; -1 if it was under the detection limit
    was: float | None = None  # picks the one to correct, of several samples with this time


class EnterResults(Request):
    action = "lab"

    results: Annotated[list[EnteredResult], Meta(max_length=MOST_RESULTS_AT_ONCE)]
    from_file: bool = False  # a sheet repeats old results, which must not undo their corrections
    note: Text = ""


class WithdrawResult(Request):
    action = "withdraw"

    tag: Text
    sampled: Text
    was: float | None = None  # picks one of several samples with this time
    note: Text = ""


class ShowAudit(Request):
    action = "audit"
    audited = False


class AuditEntry(Struct):
    time: str
    by: str
    action: str
    ok: bool
    message: str


class ReplaySteps(Request):
    """The readings of some steps, by tag, each as its time and value. Only a rehearsal takes this."""

    action = "replay"
    audited = False

    first: int
    steps: Annotated[int, Meta(ge=1, le=10_000)]
    readings: dict[str, list[tuple[int, float | None]]]
    labs: list[LabResult]
    scan: Annotated[int, Meta(ge=0)] = 0  # a longer one than the site's, for a history that has nothing finer
    at_least: dict[str, list[int]] = field(
        default_factory=dict
    )  # by tag: the times of readings that were given as `>x`
