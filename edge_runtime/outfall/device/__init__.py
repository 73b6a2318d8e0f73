"""The service: the engine, joined to a clock, a disk and a broker."""
