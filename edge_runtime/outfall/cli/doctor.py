"""`outfall doctor`: check an installation, then listen to its tags."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli import show
from outfall.cli.arguments import add_site, duration
from outfall.doctor.examination import examine
from outfall.errors import OutfallError
from outfall.site import load_site


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument("--model", type=Path, help="the bundle to check (default: the active one under --state)")
    parser.add_argument("--state", type=Path, metavar="DIR", help="the service's state folder")
    parser.add_argument(
        "--listen",
        "--for",
        type=duration,
        default="30s",
        metavar="DURATION",
        help="how long to listen (default: 30s; 0s: not)",
    )


def run(arguments: Namespace) -> None:
    failed = []
    for result in examine(load_site(arguments.site), arguments.model, arguments.state, arguments.listen):
        show(f"{result.verdict:6}{result.subject:15} {result.text}")
        if result.verdict == "FAIL":
            failed.append(result)
    if failed:
        more = f" (and {len(failed) - 1} more, marked FAIL)" if failed[1:] else ""
        raise OutfallError(f"{failed[0].subject}: {failed[0].text}{more}")
