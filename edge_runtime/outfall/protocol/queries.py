"""What a device can be asked about its past, on `queries/<action>`. It answers on `replies/<id>`, a page at a time.

A query changes nothing, so a login may be allowed to ask without being allowed to act. Times are milliseconds since
1970, and a span holds (start, end].
"""

from typing import Annotated, Generic, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from outfall.protocol.messages import Alert, Kind
from outfall.protocol.requests import Request, Text

T = TypeVar("T")

END_OF_TIME = 253_402_214_400_000  # 31 December 9999
MOST_BUCKETS, MOST_TRENDS = 10_000, 50  # in one query
Time = Annotated[int, Meta(ge=0, le=END_OF_TIME)]
Number = Annotated[int, Meta(ge=0, le=2**53)]


class Query(Request, kw_only=True):
    audited, is_query = False, True

    start: Time = 0
    end: Time = END_OF_TIME
    after: Annotated[tuple[Number, ...], Meta(max_length=2)] = ()  # the `next` of the page before


class Page(Struct, Generic[T]):
    """A reply's `data`."""

    items: list[T]
    next: tuple[int, ...] | None = None  # null on the last page


class ShowAlerts(Query):
    """Every Change of the alerts that stood at some time in the span, oldest first."""

    action = "alerts"

    alert: Text = ""  # only this id, or this KIND/NAME
    kind: Kind | None = None
    newest: Number = 0  # only so many alerts; 0 for all


class Change(Alert):
    """An alert as it was published, with what the operator said. A verdict on a past event is a change too."""

    note: str | UnsetType = UNSET
    real: bool | UnsetType = UNSET


class ShowTrends(Query):
    """Trends: the lowest and the highest point in each `bucket` of time. Later pages add to earlier ones."""

    action = "trends"

    bucket: Annotated[int, Meta(ge=1, le=END_OF_TIME)]
    series: Annotated[list[Text], Meta(max_length=MOST_TRENDS)]  # tags/SENSOR, predictions/NAME, detections/NAME


class Trend(Struct, omit_defaults=True):
    """Points in order of time, each as it was read or published. A null value breaks the line."""

    series: str
    times: list[int] = []  # for a prediction, when it was made: it is about that time plus its horizon
    values: list[float | None] = []
    low: list[float | None] = []  # a prediction's interval, at its widest in the point's bucket
    high: list[float | None] = []
    hrl: list[float | None] = []  # a detector's threshold


class ShowResults(Query):
    """Each Result that was sampled in the span, as entered: a later one for a sample corrects or withdraws it."""

    action = "results"

    tag: Text = ""  # only this one


class Result(Struct):
    tag: str
    sampled: int
    value: float
    known: int  # when it was entered
    censored: int = 0  # 1 for `>value`; -1 if it was under the detection limit
    by: str = ""  # who entered it, if a person did
    note: str = ""
    withdrawn: bool = False


class ShowPermits(Query):
    """The final PermitFigure of each window that ended in the span."""

    action = "permits"

    running: bool = False  # also the windows that are under way, or still wait for the lab


class ShowCoverage(Query):
    """Coverage. Later pages add to earlier ones."""

    action = "coverage"


class Coverage(Struct):
    recorded: list[tuple[int, int]] = []  # the spans in which the device ran and could hear, if it still holds them
    usable: dict[str, int] = {}  # by sensor: for how many milliseconds it had a value that passed the checks
    alerts_since: int = 0  # the device has every alert since then
    now: int = 0  # by the device's clock
