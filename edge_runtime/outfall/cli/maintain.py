"""`outfall maintain`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import duration
from outfall.cli.operating import add_operator_arguments, ask
from outfall.protocol.requests import Maintain
from outfall.times import SECOND


def add_arguments(parser: ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("tag", metavar="TAG")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="such as 30min")
    length.add_argument("--end", action="store_const", const=0, dest="length", help="the work is done")


def run(arguments: Namespace) -> None:
    ask(arguments, Maintain(arguments.tag, arguments.length / SECOND))
