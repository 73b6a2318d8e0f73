"""Writes the JSON Schemas beside it from the message types: `python docs/schemas/generate.py`."""

from pathlib import Path

import msgspec

from outfall.protocol import messages, requests

COMMANDS = (
    *(requests.Acknowledge, requests.AcknowledgeSeveral, requests.Shelve, requests.Maintain),
    *(requests.EnterResults, requests.WithdrawResult),
)
TYPES = {
    "status": messages.Status,
    "predictions": messages.Estimate,
    "detections": messages.Score,
    "labs": messages.LabEntry,
    "permits": messages.PermitFigure,
    "alerts": messages.Alert,
    "notifier": messages.NotifierStatus,
    "replies": requests.Reply,
    **{f"commands-{kind.action}": kind for kind in COMMANDS},
}


def schemas():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.json": dialect | msgspec.json.schema(kind) for name, kind in TYPES.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        (Path(__file__).parent / name).write_bytes(msgspec.json.format(msgspec.json.encode(schema)) + b"\n")
