"""`outfall promote`."""

from argparse import ArgumentParser, Namespace

from outfall_training.fleet.ordering import add_order_arguments, order_everywhere


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser)


def run(arguments: Namespace) -> None:
    order_everywhere(arguments, "promote")
