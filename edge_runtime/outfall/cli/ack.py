"""`outfall ack`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.operating import add_operator_arguments, ask
from outfall.protocol.requests import Acknowledge


def add_arguments(parser: ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("alert", metavar="KIND/NAME", help="such as event/outlet")
    verdict = parser.add_mutually_exclusive_group()
    verdict.add_argument("--real", action="store_const", const=True, help="the event was real; retraining uses this")
    verdict.add_argument("--false-alarm", action="store_const", const=False, dest="real", help="it was not")
    parser.add_argument("--note", default="", help="for the audit trail; with --real, it names the event")


def run(arguments: Namespace) -> None:
    ask(arguments, Acknowledge(arguments.alert, arguments.real, arguments.note))
