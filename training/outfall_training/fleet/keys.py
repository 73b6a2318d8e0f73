"""Key files. Each is one line of text."""

import os
import re
from base64 import b64decode, b64encode
from pathlib import Path

from nacl.signing import SigningKey

from outfall.errors import OutfallError

_SECRET_KEY = re.compile(r"\s*outfall-ed25519-secret ([A-Za-z0-9+/]{43}=)\s*")


def write_key(path: Path) -> str:
    """Writes the key, and its public half beside it. Returns the line for `trusted_keys`."""
    public_path, key = Path(f"{path}.pub"), SigningKey.generate()
    for existing in path, public_path:
        if os.path.lexists(existing):
            raise OutfallError(f"{existing} exists, and a key is never overwritten; choose another name")
    line = f"outfall-ed25519 {b64encode(bytes(key.verify_key)).decode()}"
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, text in (path, f"outfall-ed25519-secret {b64encode(bytes(key)).decode()}"), (public_path, line):
        with open(target, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(text, file=file)
    return line


def read_key(path: Path) -> SigningKey:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        match = _SECRET_KEY.fullmatch(file.read(1000))
    if match is None:
        raise OutfallError(f"{path} is no secret key; give the file that `outfall keygen -o` named, not its .pub")
    return SigningKey(b64decode(match[1]))
