"""`outfall shelve`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import duration
from outfall.cli.operating import add_operator_arguments, ask
from outfall.protocol.requests import Shelve
from outfall.times import SECOND


def add_arguments(parser: ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("alert", metavar="KIND/NAME", help="such as event/outlet")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="such as 4h; at most 7d")
    length.add_argument("--out-of-service", action="store_true", help="until --end")
    length.add_argument("--end", action="store_const", const=0, dest="length", help="bring the alert back now")
    parser.add_argument("--note", default="", help="why, for the audit trail")


def run(arguments: Namespace) -> None:
    seconds = None if arguments.out_of_service else arguments.length / SECOND
    ask(arguments, Shelve(arguments.alert, seconds, arguments.note))
