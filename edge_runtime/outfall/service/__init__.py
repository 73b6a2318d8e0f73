"""The service: the plant, joined to a clock, a disk and a broker. Start at loop.py."""
