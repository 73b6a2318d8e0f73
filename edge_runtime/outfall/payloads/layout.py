"""Which keys of a JSON object hold its name, value, time and quality. It is worked out once for each set of keys."""

import re
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from outfall.payloads.frames import Flag, check_size
from outfall.payloads.quality import check_error, check_qualifier, check_quality, check_status
from outfall.site import Format, Keys

_RECORDS = ("values", "vals", "records", "data", "tags", "metrics", "readings", "measurements", "items", "sensors")
_NAME = ("name", "tag", "tagname", "tag_name", "id", "tagid", "tag_id", "nodeid", "key")
_VALUE = ("value", "val", "v")
TIME_KEYS = ("sampled", "sourcetimestamp", "time", "timestamp", "ts", "datetime", "time_stamp", "servertimestamp")
_QUALITY = ("quality", "qc", "qualitycode", "quality_code", "statuscode", "good", "valid")
_QUALIFIER = ("qualifier", "flag")
_ERROR = ("error", "errors", "err", "fault", "bad")
# Among other measurements, `t` may be a temperature, `q` a flow and `status` a pump's. Beside a value they are not.
_RECORD_TIME = (*TIME_KEYS, "t")
_RECORD_QUALITY = (*_QUALITY, "q", "status")
_STATUS = ("status", "state", "q")

_MARK_OF_FIELD = re.compile(r"(.+)[_. ](quality|qc|valid|status|error)|([a-z]+)_st(\d+)", re.IGNORECASE)
_FIELD_FAULTS: dict[str, Callable[[str, object], Flag | None]] = {
    "status": check_status,
    "error": check_error,
    "st": partial(check_quality, good=((1, 5),)),  # Advantech's `ai_st2` is 0 while `ai2` is disabled
}

Check = tuple[str, Callable[[object], Flag | None]]  # a key, and what its content says of the values


class Layout(Struct, frozen=True):
    name: str | None
    value: str | None
    time: str | None
    labels: str | None
    records: list[str]
    fields: list[str]
    failures: list[str]  # each may hold an object of failed names
    checks: list[Check]
    field_checks: list[tuple[str, Check]]  # each marks one field only, as `ph_quality` does `ph`
    is_one_value: bool  # every other key is about that value


def work_out(keys: tuple[str, ...], form: Format) -> Layout:
    check_size(len(keys))
    spelling = {key.lower(): key for key in keys}

    def find(chosen: Keys | None, usual: tuple[str, ...] = ()) -> list[str]:
        wanted = usual if chosen is None else (chosen,) if isinstance(chosen, str) else chosen
        return [spelling[key] for key in map(str.lower, wanted) if key in spelling]

    def first(chosen: Keys | None, usual: tuple[str, ...] = ()) -> str | None:
        return next(iter(find(chosen, usual)), None)

    name, value = first(form.name, _NAME), first(form.value, _VALUE)
    time = first(form.time, _RECORD_TIME if value else TIME_KEYS)
    failures = find(form.error, ("errors",))
    checks = [_quality(key, form) for key in find(form.quality, _RECORD_QUALITY if value else _QUALITY)]
    if form.quality is None:
        checks += [(key, partial(check_status, key)) for key in find(_STATUS) if key not in dict(checks)]
        checks += [(key, partial(check_qualifier, key)) for key in find(_QUALIFIER)]
    checks += [(key, partial(_own_error if key in failures else check_error, key)) for key in find(form.error, _ERROR)]
    about_value = {name, value, time, *find(("unit", "units")), *(key for key, _ in checks)}
    return Layout(
        name=name,
        value=value,
        time=time,
        labels=first(form.labels),
        records=find(form.records, _RECORDS),
        fields=find(form.fields),
        failures=failures,
        checks=checks,
        field_checks=[] if form.quality == () else _field_checks(keys, form),
        is_one_value=value is not None and about_value.issuperset(keys),
    )


def _own_error(key: str, mark: object) -> Flag | None:
    return None if isinstance(mark, dict) else check_error(key, mark)


def _quality(key: str, form: Format) -> Check:
    if form.good is None and key.lower() == "statuscode":
        return key, lambda mark: None if mark in (0, "0") and mark is not False else check_quality(key, mark)
    return key, partial(check_quality, key, good=form.good)


def _field_checks(keys: tuple[str, ...], form: Format) -> list[tuple[str, Check]]:
    present = set(keys)
    checks: list[tuple[str, Check]] = []
    for match in filter(None, map(_MARK_OF_FIELD.fullmatch, keys)):
        key, field, kind = match[0], match[1] or match[3] + match[4], (match[2] or "st").lower()
        if field in present:
            special = _FIELD_FAULTS.get(kind)
            checks.append((field, (key, partial(special, key)) if special else _quality(key, form)))
    return checks
