"""Arguments that several commands share."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from glob import glob
from pathlib import Path
from typing import Any

from outfall.errors import OutfallError
from outfall.site import Site, load_site, site_files
from outfall.times import Duration, parse_time


class Files(Action):
    """A list of paths, with wildcards expanded: Windows' shells leave that to the program."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, words: Any, option: str | None = None) -> None:
        matches = ([word] if Path(word).exists() else sorted(glob(word)) or [word] for word in words)  # noqa: PTH207
        setattr(namespace, self.dest, [Path(name) for names in matches for name in names])


def add_site(parser: ArgumentParser, fleet: bool = False) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="the site file" + ", or a folder of them" * fleet)


def add_sites(parser: ArgumentParser) -> None:
    parser.add_argument("sites", action=Files, nargs="+", metavar="SITE", help="site files, or folders of them")


def given_sites(arguments: Namespace) -> list[Site]:
    return [load_site(file) for file in dict.fromkeys(file for path in arguments.sites for file in site_files(path))]


def add_replay(parser: ArgumentParser) -> None:
    parser.add_argument("--replay", action="store_true", help="the rehearsal, not the live service")


def add_history(parser: ArgumentParser) -> None:
    parser.add_argument("history", action=Files, nargs="+", metavar="HISTORY", help="CSV or XLSX files")


def add_output(parser: ArgumentParser, metavar: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar)


def duration(text: str) -> Duration:
    try:
        return Duration.parse(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def site_time(text: str, site: Site, option: str) -> int:
    """A time as typed: in the site's zone unless it carries one."""
    try:
        return parse_time(text, site.zone)
    except ValueError as error:
        raise OutfallError(f"{option}: {error}") from None
