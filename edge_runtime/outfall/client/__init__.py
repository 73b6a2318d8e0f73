"""Talking to a device through its broker. The commands are built on this, and Python programs can be too."""
