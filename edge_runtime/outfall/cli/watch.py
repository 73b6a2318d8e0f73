"""`outfall watch`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import add_replay, add_site, duration
from outfall.cli.operating import show
from outfall.client.session import Session
from outfall.client.watching import Watcher
from outfall.site import load_site
from outfall.times import SECOND


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_replay(parser)
    parser.add_argument("--alerts", action="store_true", help="leave the predictions out")
    parser.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="default: until Ctrl-C")


def run(arguments: Namespace) -> None:
    with Session(load_site(arguments.site), replay=arguments.replay) as session:
        watcher = Watcher(session, predictions=not arguments.alerts)
        for line in watcher.lines(float("inf") if arguments.length is None else arguments.length / SECOND):
            show(line)
