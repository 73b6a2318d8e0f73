"""`outfall rollback`."""

from argparse import ArgumentParser, Namespace

from outfall_training.fleet.ordering import add_order_arguments, order_everywhere


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser)
    parser.add_argument("--shadow", action="store_true", help="drop the shadow model, and leave the active one")


def run(arguments: Namespace) -> None:
    order_everywhere(arguments, "discard" if arguments.shadow else "rollback")
