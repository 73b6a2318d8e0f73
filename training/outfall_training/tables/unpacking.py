"""A file's bytes, out of their gzip or zip, with the checks that keep a small file from taking all the memory."""

import gzip
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from outfall.errors import OutfallError

_LARGEST_FILE = 4_000_000_000
_MEMORY_PER_BYTE = 6  # of a file that is read whole
_MOST_PACKED = 100  # times; tables of readings pack about 5 to 30 times
_SMALL = 20_000_000  # bytes, which may pack any number of times
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_DAMAGE = (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError)

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"[^>]*+(?<!/)>')
_SMALL_SPAN, _MOST_EMPTY = 5_000_000, 50  # cells; and how many times its filled cells a larger worksheet may span


def check_memory(path: Path, needed: int) -> None:
    """Native libraries abort where memory runs out, so it is checked beforehand."""
    available = _LARGEST_FILE * _MEMORY_PER_BYTE
    if sys.platform != "win32":
        import resource

        caps = [resource.getrlimit(kind)[0] // 2 for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]  # half is code
        available = min(
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(c for c in [available, *caps] if c > 0)
        )
    if needed > available:
        raise OutfallError(f"{path} is too large for the {available / 1e9:.1f} GB at hand; split it into several files")


def unpack(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each file in a zip, with its name; or else the one file, with none."""
    is_zip = False
    try:
        data = _read(path)
        if not (is_zip := data.startswith(b"PK\x03\x04")):
            yield "", data
            return
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_unpacked(path, len(data), sum(member.file_size for member in archive.infolist()))
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if _WORKBOOK_PARTS.isdisjoint(names):
            yield from ((name, archive.read(name)) for name in names if name.lower().endswith((".csv", ".tsv")))
            return
        for name in (name for name in names if "/worksheets/" in name and name.endswith(".xml")):
            _check_span(path, archive.read(name))
        yield "", data
    except _DAMAGE as error:
        fault = "cannot be read as a workbook or a zip" if is_zip else "is a damaged gzip file"
        raise OutfallError(f"{path} {fault} ({error}); copy or export it again") from None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        is_packed, size = file.peek(2).startswith(b"\x1f\x8b"), path.stat().st_size
        stream, data = gzip.open(file) if is_packed else file, io.BytesIO()  # noqa: SIM115
        check_memory(path, size * _MEMORY_PER_BYTE)
        while data.write(stream.read(1 << 24)):
            _check_unpacked(path, file.tell() if is_packed and file.seekable() else data.tell(), data.tell())
    if not data.tell():
        raise OutfallError(f"{path} is empty; export it again")
    return data.getvalue()


def _check_unpacked(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(_SMALL, _MOST_PACKED * packed):
        raise OutfallError(
            f"{path} unpacks to over {_MOST_PACKED} times its size; if it is a real export, unpack it first"
        )
    check_memory(path, unpacked * _MEMORY_PER_BYTE)


def _check_span(path: Path, worksheet: bytes) -> None:
    """Every empty cell up to the last filled one takes memory too."""
    stated = _DIMENSION.search(worksheet[:2000])
    if stated and _column_number(stated[1]) * int(stated[2]) <= _SMALL_SPAN:
        return
    letters, last, count = set(), None, 0
    for last in _FILLED_CELL.finditer(worksheet):
        letters.add(last[1])
        count += 1
    if last and max(map(_column_number, letters)) * int(last[2]) > max(_SMALL_SPAN, _MOST_EMPTY * count):
        corner = (max(letters, key=_column_number) + last[2]).decode()
        raise OutfallError(f"{path} has a stray cell, as far out as {corner}; delete it, or save the table as CSV")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
