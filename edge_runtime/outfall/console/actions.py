"""What an operator can do on the page, as requests that go to the device under the operator's own login."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from outfall.client.labs import typed_result, withdrawal
from outfall.client.session import NoAnswerError, Session
from outfall.console.feed import Feed
from outfall.console.wording import in_local_time
from outfall.errors import OutfallError
from outfall.protocol.connection import Login
from outfall.protocol.requests import Acknowledge, AcknowledgeSeveral, Maintain, Request, Seconds, Shelve, Text
from outfall.times import parse_time

CONFIRM_WITHIN_S = 10


class Form(Struct, kw_only=True, tag_field="action", forbid_unknown_fields=True):
    site: str
    attempt: Annotated[str, Meta(min_length=1, max_length=100)]  # the same for every tap that means the same thing
    note: Text = ""


class AcknowledgeForm(Form, tag="acknowledge"):
    alerts: Annotated[list[Text], Meta(min_length=1, max_length=1000)]  # ids
    real: bool | None = None


class ShelveForm(Form, tag="shelve"):
    alarm: Text  # KIND/NAME
    seconds: Seconds | None


class MaintainForm(Form, tag="maintain"):
    tag: Text
    seconds: Seconds


class ResultForm(Form, tag="lab"):
    """With no value, it withdraws the result."""

    tag: Text
    sampled: Text
    value: Text | None
    was: float | None = None


AnyForm = AcknowledgeForm | ShelveForm | MaintainForm | ResultForm


def carry_out(feed: Feed, login: Login, form: AnyForm) -> str:
    """Returns the device's confirmation. It does a request once for each id, and a repeated form has the same id."""
    request = _request(feed, form)
    request.by = login.username
    request.id = hashlib.sha256(msgspec.json.encode([login.username, form])).hexdigest()[:32]
    try:
        with Session(feed.site, replay=feed.replay, login=login) as session:
            return in_local_time(feed.site, session.request(request, CONFIRM_WITHIN_S).message)
    except NoAnswerError:  # its own advice needs a shell
        raise NoAnswerError(
            f"No answer came from {feed.site.name}. If the site shows as live, ask whether your login may act there."
        ) from None
    finally:
        with feed.lock:  # a verdict on a past event, or a withdrawal, changes the record and may publish nothing
            feed.alert_changes += 1
            feed.lab_changes += isinstance(form, ResultForm)


def _request(feed: Feed, form: AnyForm) -> Request:
    match form:
        case AcknowledgeForm(alerts=[alert_id]):
            return Acknowledge(_key(feed, alert_id) if feed.is_old_device else alert_id, form.real, form.note)
        case AcknowledgeForm():
            return AcknowledgeSeveral(tuple(form.alerts), note=form.note)
        case ShelveForm():
            return Shelve(form.alarm, form.seconds, form.note)
        case MaintainForm():
            return Maintain(form.tag, form.seconds)
        case ResultForm():
            return _lab_request(feed, form)


def _lab_request(feed: Feed, form: ResultForm) -> Request:
    try:
        sampled = parse_time(form.sampled, feed.site.zone)
    except ValueError as error:
        raise OutfallError(str(error)) from None
    site, tag = feed.site, form.tag
    if form.value is None:
        return msgspec.structs.replace(withdrawal(site, tag, sampled, form.was), note=form.note)
    return msgspec.structs.replace(typed_result(site, tag, form.value, sampled, form.was), note=form.note)


def _key(feed: Feed, alert_id: str) -> str:
    with feed.lock:
        if key := next((alert.key for alert in feed.view.alarms if alert.id == alert_id), None):
            return key
    raise OutfallError("that alert no longer stands")
