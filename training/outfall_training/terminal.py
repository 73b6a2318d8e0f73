"""What workstation commands say while they work. It goes to stderr, and is never read as markup."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from outfall.site import Site
from outfall_training.history import History, read_history
from outfall_training.report.parts import Note, Section

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _SafeConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        """Text from files must not steer the terminal."""
        super().print(*(_CONTROLS.sub("?", one) if isinstance(one, str) else one for one in objects), **options)


console = _SafeConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def load_history(
    site: Site,
    paths: Sequence[Path],
    *,
    until: int | None = None,
    needs: Iterable[str] | None = None,
    brief: bool = True,
) -> History:
    history = read_history(site, paths, until=until, needs=needs)
    for line in history.account(brief=brief):
        console.print(line)
    return history


def print_findings(section: Section, *, headlines: bool = True) -> None:
    for part in section.parts:
        if isinstance(part, Note) and part.warning:
            console.print(f"{section.title}: {part.text}", style="yellow")
        elif isinstance(part, Note) and part.headline and headlines:
            console.print(part.text)
