"""`outfall replay`."""

from argparse import ArgumentParser, Namespace

from rich.progress import Progress

from outfall.cli.arguments import add_history, add_site, site_time
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall_training.replaying import replay
from outfall_training.scans import extent, steps_between
from outfall_training.tables import counted
from outfall_training.terminal import console, load_history


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_history(parser)
    parser.add_argument("--from", dest="since", metavar="TIME", help="leave earlier steps out")
    parser.add_argument("--speed", type=float, default=1000, help="steps a second, at most (default: 1000)")


def run(arguments: Namespace) -> None:
    if not arguments.speed > 0:
        raise OutfallError("--speed must be above 0")
    site = load_site(arguments.site)
    since = site_time(arguments.since, site, "--from") if arguments.since else None
    history = load_history(site, arguments.history, needs=site.modelled_sensors())
    steps = steps_between(site, extent(site, history), since)
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("Replaying")
        replay(site, history, arguments.speed, lambda done, total: bar.update(task, completed=done, total=total), steps)
    print(f"Replayed {counted(len(steps), 'step')}; `outfall status {arguments.site} --replay` shows what came of it")
