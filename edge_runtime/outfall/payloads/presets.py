"""Well-known gateways, as settings of the one JSON decoder, and the keys that give each away."""

from outfall.payloads.quality import OPC_UA_GOOD
from outfall.site import Format

PRESETS = {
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
_TELLTALE_KEYS = [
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


def recognise(keys: tuple[str, ...]) -> str:
    present = set(keys)
    return next((name for name, telltale in _TELLTALE_KEYS if telltale <= present), "json")
