"""Keeping out of the service's memory what its libraries would load and never use."""

import os
import sys
from types import ModuleType

_UNUSED = "socks", "bz2", "lzma"  # paho's proxies, and compressions that no bundle has


def trim(*, tls: bool) -> None:
    """Call it before numpy or paho is imported. It saves about 6 MB, of which OpenSSL is 4.5."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    modules: dict[str, ModuleType | None] = dict.fromkeys(_UNUSED)  # importing these now fails, which is allowed for
    modules["urllib.request"] = ModuleType("urllib.request")  # paho needs it only to look up a proxy
    if not tls:
        ssl = modules["ssl"] = ModuleType("ssl")
        for name in "SSLWantReadError", "SSLWantWriteError":  # paho's `except` clauses name them for any socket
            setattr(ssl, name, type(name, (OSError,), {}))
        modules["_hashlib"] = None  # hashlib then uses Python's own SHA-256
    for name, module in modules.items():
        sys.modules.setdefault(name, module)  # type: ignore[arg-type]
