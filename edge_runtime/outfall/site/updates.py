"""[updates]: who may replace the model."""

import re

from msgspec import Struct

PUBLIC_KEY = re.compile(r"\s*outfall-ed25519 ([A-Za-z0-9+/]{43}=)(\s.*)?", re.DOTALL)  # a comment may follow


class Updates(Struct, frozen=True):
    trusted_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for number, line in enumerate(self.trusted_keys, 1):
            if not PUBLIC_KEY.fullmatch(line):  # the line is not shown, in case it is the secret one
                raise ValueError(f"trusted_keys: entry {number} is no public key; paste the whole line from KEY.pub")

    @property
    def keys(self) -> list[str]:
        """Each in base64."""
        return [line.split()[1] for line in self.trusted_keys]
