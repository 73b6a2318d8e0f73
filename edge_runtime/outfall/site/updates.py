"""[updates]: who may replace the model."""

from msgspec import Struct


class Updates(Struct, frozen=True):
    trusted_keys: tuple[str, ...] = ()
