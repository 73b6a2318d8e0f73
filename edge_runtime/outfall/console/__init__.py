"""The operators' page. It needs the extra `console`, and reaches a device only through its broker."""

from outfall.console.server import serve_console

__all__ = ["serve_console"]
