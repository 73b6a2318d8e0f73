"""`outfall replay`."""

from argparse import ArgumentParser, Namespace

from rich.progress import Progress

from outfall.arguments import add_history, add_site
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall_training.replaying import replay
from outfall_training.terminal import console, load_history


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_history(parser)
    parser.add_argument("--speed", type=float, default=1000, help="steps a second, at most (default: 1000)")


def run(arguments: Namespace) -> None:
    if not arguments.speed > 0:
        raise OutfallError("--speed must be above 0")
    site = load_site(arguments.site)
    history = load_history(site, arguments.history, needs=site.modelled_sensors())
    with Progress(console=console) as bar:
        task = bar.add_task("Replaying")
        replay(site, history, arguments.speed, lambda done, total: bar.update(task, completed=done, total=total))
