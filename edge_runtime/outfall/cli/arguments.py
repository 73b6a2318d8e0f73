"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import Duration, parse_time


def add_site(parser: ArgumentParser, fleet: bool = False) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="the site file" + ", or a folder of them" * fleet)


def add_replay(parser: ArgumentParser) -> None:
    parser.add_argument("--replay", action="store_true", help="the rehearsal, not the live service")


def add_history(parser: ArgumentParser) -> None:
    parser.add_argument("history", type=Path, nargs="+", metavar="HISTORY", help="CSV or XLSX files")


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
