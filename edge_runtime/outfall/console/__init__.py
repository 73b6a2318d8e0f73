"""A read-only page of sites, fed by their MQTT topics."""

from outfall.console.server import serve_console

__all__ = ["serve_console"]
