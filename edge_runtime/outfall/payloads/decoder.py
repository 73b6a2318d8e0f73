"""From a message's bytes to frames, for every format but Sparkplug B."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property

import msgspec
from msgspec.structs import replace

from outfall.payloads.documents import TIME_KEYS, DocumentDecoder
from outfall.payloads.frames import (
    TOO_DEEP,
    WHOLE,
    Frame,
    Memo,
    TimeParser,
    UndecodableError,
    Wanted,
    check_size,
    quote,
)
from outfall.payloads.opcua import DataSetDecoder
from outfall.site import Format
from outfall.values import parse_number

_parse_json = msgspec.json.Decoder().decode
_LOOSE = re.compile(  # a string, which is left alone; a point with no digit on one side; a word for no number
    r'("(?:[^"\\]|\\.)*+"?)|((?<=\d)\.(?!\d)|(?<!\d)\.(?=\d))|[+-]?\b(?:nan|inf(?:inity)?)\b', re.IGNORECASE | re.DOTALL
)

PRESETS = {  # well-known gateways, as settings of the one JSON decoder
    "json": Format(),
    "kepware": Format(records="values", name="id", value="v", time=("t", "timestamp"), quality="q"),
    "siemens": Format(good=(2, 3)),
    "telegraf": Format(fields="fields", labels="tags"),
    "neuron": Format(fields="values"),
    "advantech": Format(time="t", quality="q"),
    "chirpstack": Format(fields="object"),
    "thingsstack": Format(time=(*TIME_KEYS, "received_at")),
}
_IDENTIFYING_KEYS = [
    ("siemens", {"vals"}),
    ("telegraf", {"fields", "name", "tags"}),
    ("neuron", {"node", "group", "timestamp"}),
    ("opcua", {"Messages"}),
    ("opcua", {"Payload", "Status"}),
    ("opcua", {"Payload", "MessageType"}),
    ("opcua", {"Payload", "SequenceNumber"}),
    ("opcua", {"Payload", "MetaDataVersion"}),
    ("opcua", {"DataSetWriterId"}),
    ("opcua", {"DataSetWriterName"}),
    ("thingsstack", {"end_device_ids"}),
    ("advantech", {"s", "t", "q", "c"}),
    ("chirpstack", {"deviceInfo", "fPort"}),
]


class Decoder:
    def __init__(self, formats: Mapping[str, Format], time_parser: TimeParser) -> None:
        self._documents: dict[str, DocumentDecoder | DataSetDecoder] = {"opcua": DataSetDecoder(time_parser)}
        self._documents |= {name: DocumentDecoder(form, time_parser) for name, form in {**PRESETS, **formats}.items()}
        self._lines = {
            name: DocumentDecoder(replace(form, name="name", fields="fields", labels="tags", time="time"), time_parser)
            for name, form in {"influx": Format(), **formats}.items()
        }
        self._recognised = Memo(recognise)
        self.formats = [*self._documents, "influx"]

    def decode(self, payload: bytes, form: str | None = None, wanted: Wanted | None = None) -> tuple[str, list[Frame]]:
        """The format's name, and what the message holds. With no `form`, the format is recognised."""
        check_size(length=len(payload))
        if form == "influx" or (payload[:1].isalpha() and b"=" in payload[2:]):
            return self._influx(_text(payload), form)
        try:
            document = _parse_json(payload)
        except RecursionError:
            raise UndecodableError(TOO_DEEP) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            text = _text(payload)
            if not text.startswith(("{", "[", '"')):
                return self._influx(text, form) if "=" in text[2:] else _bare(text)
            document = _parse_loose_json(text)
        if not isinstance(document, dict | list):
            return "bare", [Frame({WHOLE: document})]
        form = form or self._recognise(document)
        return form, self._documents[form].decode(document, wanted)

    def _recognise(self, document: object) -> str:
        if isinstance(document, dict) and "metrics" in document and len(document) == 1:  # Telegraf's batch
            document = document["metrics"]
        elif isinstance(document, dict) and "records" in document and _holds_siemens_values(document["records"]):
            return "siemens"
        if isinstance(document, list) and document:
            document = document[0]
        form = self._recognised[tuple(document)] if isinstance(document, dict) else "json"
        return "json" if form == "siemens" and not _holds_siemens_values([document]) else form

    def _influx(self, text: str, form: str | None) -> tuple[str, list[Frame]]:
        return "influx", self._lines.get(form or "", self._lines["influx"]).decode(self._parse_lines(text))

    @cached_property
    def _parse_lines(self) -> Callable[[str], list[dict[str, object]]]:
        from outfall.payloads.influx import parse_lines

        return parse_lines


def _holds_siemens_values(records: object) -> bool:
    match records:
        case [{"vals": [{"id": _}, *_]}, *_]:
            return True
    return False


def _text(payload: bytes) -> str:
    """Firmware in C often sends the NUL that ends its string."""
    return payload.decode(errors="replace").removeprefix("\ufeff").strip("\0 \t\r\n")


def _bare(text: str) -> tuple[str, list[Frame]]:
    try:
        parse_number(text)
    except ValueError as error:
        raise UndecodableError(str(error)) from None
    return "bare", [Frame({WHOLE: text})]


def _parse_loose_json(text: str) -> object:
    """Devices print a failed sensor as `nan` or `inf`, and 3 as `3.`. That is not JSON, but the rest is healthy."""
    import json

    try:
        return json.loads(_LOOSE.sub(_as_json, text))
    except (ValueError, RecursionError):
        raise UndecodableError(f"it is not valid JSON: {quote(text)}") from None


def _as_json(match: re.Match[str]) -> str:
    if match[2]:
        return ".0" if match.string[match.start() - 1].isdigit() else "0."
    return match[1] or "null"


def recognise(keys: tuple[str, ...]) -> str:
    present = set(keys)
    return next((name for name, identifying in _IDENTIFYING_KEYS if identifying <= present), "json")
