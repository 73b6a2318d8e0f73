"""`outfall keygen`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import add_output
from outfall_training.fleet.keys import write_key


def add_arguments(parser: ArgumentParser) -> None:
    add_output(parser, "KEY")


def run(arguments: Namespace) -> None:
    line = write_key(arguments.output)
    print(f"Wrote {arguments.output}, which is secret, and {arguments.output}.pub. Put this in the device's site file:")
    print(f'\n[updates]\ntrusted_keys = ["{line}"]')
