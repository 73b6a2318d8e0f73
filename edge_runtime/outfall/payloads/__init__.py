"""Gateway messages in, readings out. Nothing here opens a socket."""

from outfall.payloads.frames import MAX_MESSAGE_BYTES
from outfall.payloads.router import Router

__all__ = ["MAX_MESSAGE_BYTES", "Router"]
