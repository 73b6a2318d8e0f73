"""The page's routes, and who may call them."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

import msgspec
from flask import Flask, Response, abort, request
from msgspec import Meta, Struct
from werkzeug.exceptions import HTTPException

from outfall.client.session import NoAnswerError
from outfall.console import history
from outfall.console.actions import AnyForm, carry_out
from outfall.console.charts import charts_of, is_known, main_series
from outfall.console.feed import Feed
from outfall.console.permits import Permit, permits_of
from outfall.console.present import Summary, Value, summary_of, values_of
from outfall.console.record import Record
from outfall.console.signin import LIFETIME_S, Operator, SignIns, TooManyGuessesError
from outfall.errors import OutfallError
from outfall.protocol.messages import Kind
from outfall.protocol.queries import END_OF_TIME
from outfall.protocol.requests import Text
from outfall.times import DAY, HOUR, from_datetime

LARGEST_BODY = 100_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FAILURES = {TooManyGuessesError: 429, NoAnswerError: 504}


class Detail(Struct):
    """Of the site that is being looked at."""

    name: str
    step: int
    values: list[Value]
    main_series: list[str]
    permits: list[Permit]
    device: dict[str, str | int | None]


class State(Struct):
    operator: str | None
    must_sign_in: bool  # even to read
    may_omit_password: bool
    hidden_sites: int
    sites: list[Summary]  # the one in most trouble first
    detail: Detail | None


class _Credentials(Struct):
    name: Text
    password: Text = ""


class _Question(Struct):
    """A query string."""

    site: str = ""
    series: str = ""
    span: Annotated[int, Meta(ge=HOUR, le=31 * DAY)] = DAY
    id: Text = ""
    kind: Kind | Literal["actions"] | None = None
    since: date | None = msgspec.field(default=None, name="from")  # local dates, which both count
    until: date | None = None


def make_app(feeds: Mapping[str, Feed], sign_ins: SignIns, *, hosts: list[str] | None) -> Flask:
    """`hosts` are the names that it answers to on loopback. None is for the network, where it has TLS."""
    app, routes = Flask(__name__), _Routes(feeds, sign_ins, on_network=hosts is None)
    app.config["TRUSTED_HOSTS"] = hosts  # or a web page could point its own name at this port
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_BODY
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    for route in routes.state, routes.trends, routes.past, routes.story, routes.results:
        app.get(f"/api/{route.__name__}")(route)
    for route in routes.sign_in, routes.sign_out, routes.act:
        app.post(f"/api/{route.__name__.replace('_', '-')}")(route)
    app.before_request(_refuse_other_sites)
    app.after_request(_protect)
    app.register_error_handler(
        OutfallError, lambda error: _json({"error": str(error)}, _FAILURES.get(type(error), 400))
    )
    app.register_error_handler(msgspec.DecodeError, lambda error: _json({"error": str(error)}, 400))
    app.register_error_handler(HTTPException, lambda error: _json({"error": error.description}, error.code))
    return app


class _Routes:
    def __init__(self, feeds: Mapping[str, Feed], sign_ins: SignIns, *, on_network: bool) -> None:
        self._feeds, self._sign_ins, self._on_network = feeds, sign_ins, on_network
        self._records = {name: Record(feed) for name, feed in feeds.items()}

    def state(self) -> Response:
        operator, summaries = self._operator(), []
        for name in (readable := self._readable(operator)):
            with self._feeds[name].lock:
                summaries.append(summary_of(self._feeds[name], name))
        chosen = asked if (asked := _question().site) in readable else next(iter(readable), None)
        state = State(
            operator=operator.login.username if operator else None,
            must_sign_in=self._on_network and not operator,
            may_omit_password=any(self._sign_ins.may_omit_password(feed.site) for feed in self._feeds.values()),
            hidden_sites=len(self._feeds) - len(readable) if operator else 0,
            sites=sorted(summaries, key=lambda summary: summary.urgency, reverse=True),
            detail=_detail(self._feeds[chosen], chosen) if chosen else None,
        )
        return _json(state)

    def trends(self) -> Response:
        question, feed, record = self._asked()
        if question.series and not is_known(feed.site, question.series):
            abort(404, "This site has no such sensor.")
        series, now = [question.series] if question.series else main_series(feed.site), feed.now
        return _json(charts_of(feed, record, series, now - question.span, now))

    def past(self) -> Response:
        question, feed, record = self._asked()
        start, end = _midnight(feed, question.since, 0) or 0, _midnight(feed, question.until, 1) or END_OF_TIME
        if start >= end:
            raise OutfallError("The first date is after the last.")
        if question.kind == "actions":
            operator = self._operator()
            login = operator.login if operator and question.site in operator.sites else None
            return _json(history.actions(feed, record, start, end, login))
        return _json(history.past_alerts(feed, record, start, end, question.kind))

    def story(self) -> Response:
        question, feed, record = self._asked()
        return _json(history.story_of(feed, record, question.id or abort(404, "Say which alert.")))

    def results(self) -> Response:
        question, feed, record = self._asked()
        return _json(history.lab_results(feed, record, _midnight(feed, question.until, 1)))

    def sign_in(self) -> Response:
        given = msgspec.json.decode(request.data, type=_Credentials)
        token = self._sign_ins.sign_in(given.name.strip(), given.password, request.remote_addr or "")
        self._sign_ins.sign_out(request.cookies.get(self._cookie, ""))
        response = _json({})
        response.set_cookie(self._cookie, token, LIFETIME_S, secure=self._on_network, httponly=True, samesite="Strict")
        return response

    def sign_out(self) -> Response:
        self._sign_ins.sign_out(request.cookies.get(self._cookie, ""))
        return _json({})

    def act(self) -> Response:
        operator = self._operator() or abort(401, "Sign in first.")
        form: AnyForm = msgspec.json.decode(request.data, type=AnyForm)
        if form.site not in operator.sites:
            abort(403, "This site's broker did not take your login when you signed in. Sign in again.")
        return _json({"confirmed": carry_out(self._feeds[form.site], operator.login, form)})

    @property
    def _cookie(self) -> str:
        """Browsers share a host's cookies between its ports."""
        return f"{'__Host-' * self._on_network}outfall-{request.environ['SERVER_PORT']}"

    def _operator(self) -> Operator | None:
        return self._sign_ins.operator(request.cookies.get(self._cookie, ""))

    def _readable(self, operator: Operator | None) -> list[str]:
        return [name for name in self._feeds if not self._on_network or (operator and name in operator.sites)]

    def _asked(self) -> tuple[_Question, Feed, Record]:
        question, operator = _question(), self._operator()
        if self._on_network and not operator:
            abort(401, "Sign in first.")
        if question.site not in self._readable(operator):
            abort(404, "There is no such site.")
        return question, self._feeds[question.site], self._records[question.site]


def _detail(feed: Feed, name: str) -> Detail:
    with feed.lock:
        values, status, device = list(values_of(feed)), feed.status, dict[str, str | int | None]()
        if status:
            device = {
                "Model": status.model,
                "Version": status.version,
                "Messages": status.received,
                "Rejected messages": status.rejected,
                "Unsent alerts": status.outbox,
            }
        return Detail(name, int(feed.site.step), values, main_series(feed.site), list(permits_of(feed, values)), device)


def _question() -> _Question:
    return msgspec.convert({key: text for key, text in request.args.items() if text}, _Question, strict=False)


def _midnight(feed: Feed, day: date | None, days_on: int) -> int | None:
    """A date that is still being typed, such as in the year 20, is none."""
    if day is None or not 1970 < day.year < 9999:
        return None
    return from_datetime(datetime.combine(day + timedelta(days_on), time(), feed.site.zone))


def _json(body: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, mimetype="application/json")


def _refuse_other_sites() -> None:
    """Against cross-site requests. A browser says where each comes from, and asks before it sends JSON elsewhere."""
    if not request.path.startswith("/api/"):
        return
    is_ours = request.origin in (None, request.host_url.rstrip("/"))
    if not is_ours or request.headers.get("Sec-Fetch-Site") not in (None, "same-origin", "none"):
        abort(403, "This request came from another site.")
    if request.method == "POST" and request.mimetype != "application/json":
        abort(415, "Send JSON.")


def _protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-store" if request.path.startswith("/api/") else "no-cache"
    if request.path.endswith(".js") and response.status_code == 200:
        response.mimetype = "text/javascript"  # Windows may have it registered as plain text
    return response
