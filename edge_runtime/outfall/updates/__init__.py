"""Replacing a device's model, and reading its record. The idle service loads only what every step needs."""
