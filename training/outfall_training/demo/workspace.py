"""The demo's scratch folder, and `outfall` commands that run in it as processes."""

import gzip
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from outfall.errors import OutfallError
from outfall.site import Broker, Site, load_site
from outfall_training.demo.printer import Printer

SITE = Path(str(files(__package__) / "site.toml"))
HISTORY = SITE.with_name("history.csv.gz")
FIRST_DAY = "2026-01-28"  # of the replay; what came before is for training

_OUTFALL = sys.executable, "-m", "outfall"
_PATIENCE_S = 300


class Workspace:
    """Its folder holds `site.toml`, the history before the first day as `past.csv`, and whatever commands write."""

    def __init__(self, folder: Path, broker: Broker, printer: Printer) -> None:
        self.folder, self._printer = folder, printer
        # A login that is meant for a real plant has no place here.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("OUTFALL_")}
        header, *rows = gzip.decompress(HISTORY.read_bytes()).decode().splitlines(keepends=True)
        (folder / "past.csv").write_text(header + "".join(row for row in rows if row < FIRST_DAY), "utf-8")
        self._site_text = SITE.read_text("utf-8").replace(Broker().url, f'{broker.url}"\nprotocol = "{broker.protocol}')
        (folder / "site.toml").write_text(self._site_text, "utf-8")

    @property
    def site(self) -> Site:
        return load_site(self.folder / "site.toml")

    def trust(self, key: str) -> None:
        line = (self.folder / f"{key}.pub").read_text("utf-8").strip()
        (self.folder / "site.toml").write_text(f'{self._site_text}\n[updates]\ntrusted_keys = ["{line}"]\n', "utf-8")

    def run(self, command: str) -> None:
        """Shows the command, and what it prints."""
        with self._process(command) as process:
            try:
                output = process.communicate(timeout=_PATIENCE_S)[0]
            except subprocess.TimeoutExpired:
                raise OutfallError(f"`outfall {command}` did not end within {_PATIENCE_S} s") from None
        self._printer.output(output)
        if process.returncode:
            said = (output + self._log(command)).strip()
            raise OutfallError(f"`outfall {command}` ended with status {process.returncode}:\n{said}")

    @contextmanager
    def serving(self, command: str) -> Iterator[None]:
        with self._process(command) as process:
            try:
                yield
            except OutfallError as error:
                if process.poll() is None:
                    raise
                raise OutfallError(f"the service stopped:\n{self._log(command).strip()}") from error

    @contextmanager
    def _process(self, command: str) -> Iterator[subprocess.Popen[str]]:
        self._printer.command(f"outfall {command}")
        with (
            self._log_path(command).open("wb") as log,
            subprocess.Popen(
                [*_OUTFALL, *shlex.split(command)],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()  # its files are about to be deleted

    def _log_path(self, command: str) -> Path:
        return self.folder / f"{command.split()[0]}.log"

    def _log(self, command: str) -> str:
        return self._log_path(command).read_text("utf-8", errors="replace")[-2000:]
