"""From a message's bytes to frames, for every format but Sparkplug B."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from outfall.payloads.documents import DocumentDecoder
from outfall.payloads.frames import TOO_DEEP, WHOLE, Frame, Memo, TimeParser, UndecodableError, check_size, quote
from outfall.payloads.quality import OPC_UA_GOOD
from outfall.site import Format
from outfall.values import parse_number

_parse_json = msgspec.json.Decoder().decode
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[+-]?\b(?:nan|inf(?:inity)?)\b', re.IGNORECASE | re.DOTALL)

PRESETS = {  # well-known gateways, as settings of the one JSON decoder
    "json": Format(),
    "kepware": Format(records="values", name="id", value="v", time=("t", "timestamp"), quality="q"),
    "siemens": Format(good=(2, 3)),
    "telegraf": Format(fields="fields", labels="tags"),
    "neuron": Format(fields="values"),
    "opcua": Format(
        records="Messages",
        fields="Payload",
        name=("DataSetWriterId", "DataSetWriterName"),
        value=("Value", "Body"),
        quality=("Status", "StatusCode"),
        good=OPC_UA_GOOD,
    ),
    "advantech": Format(time="t", quality="q"),
    "chirpstack": Format(fields="object"),
}
_IDENTIFYING_KEYS = [
    ("siemens", {"vals", "seq"}),
    ("siemens", {"records", "seq"}),
    ("telegraf", {"fields", "name", "tags"}),
    ("neuron", {"node", "group", "timestamp"}),
    ("opcua", {"Messages"}),
    ("opcua", {"Payload", "Status"}),
    ("opcua", {"DataSetWriterId"}),
    ("advantech", {"s", "t", "q", "c"}),
    ("chirpstack", {"deviceInfo", "fPort"}),
]


class Decoder:
    def __init__(self, formats: Mapping[str, Format], time_parser: TimeParser) -> None:
        self._documents = {name: DocumentDecoder(form, time_parser) for name, form in {**PRESETS, **formats}.items()}
        self._lines = {
            name: DocumentDecoder(replace(form, name="name", fields="fields", labels="tags", time="time"), time_parser)
            for name, form in {"influx": Format(), **formats}.items()
        }
        self._recognised = Memo(recognise)
        self.formats = [*self._documents, "influx"]

    def decode(self, payload: bytes, form: str | None = None) -> tuple[str, list[Frame]]:
        """The format's name, and what the message holds. With no `form`, the format is recognised."""
        check_size(length=len(payload))
        if form == "influx":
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
        return form, self._documents[form].decode(document)

    def _recognise(self, document: object) -> str:
        if isinstance(document, dict) and "metrics" in document and len(document) == 1:  # Telegraf's batch
            document = document["metrics"]
        if isinstance(document, list) and document:
            document = document[0]
        return self._recognised[tuple(document)] if isinstance(document, dict) else "json"

    def _influx(self, text: str, form: str | None) -> tuple[str, list[Frame]]:
        from outfall.payloads.influx import parse_lines

        return "influx", self._lines.get(form or "", self._lines["influx"]).decode(parse_lines(text))


def _text(payload: bytes) -> str:
    """Firmware in C often sends the NUL that ends its string."""
    return payload.decode("utf-8-sig", "replace").strip("\0 \t\r\n")


def _bare(text: str) -> tuple[str, list[Frame]]:
    try:
        parse_number(text)
    except ValueError as error:
        raise UndecodableError(str(error)) from None
    return "bare", [Frame({WHOLE: text})]


def _parse_loose_json(text: str) -> object:
    """Devices print a failed sensor as `nan` or `inf`. That is not JSON, but the other fields are healthy."""
    import json

    try:
        return json.loads(_STRING_OR_NAN.sub(lambda match: match[1] or "null", text))
    except (ValueError, RecursionError):
        raise UndecodableError(f"it is not valid JSON: {quote(text)}") from None


def recognise(keys: tuple[str, ...]) -> str:
    present = set(keys)
    return next((name for name, identifying in _IDENTIFYING_KEYS if identifying <= present), "json")
