"""`outfall keygen`, `outfall promote` and `outfall rollback`, and what `outfall flash` shares with them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli import show
from outfall.cli.arguments import add_output, add_replay, add_site
from outfall.protocol.orders import Action
from outfall_training.fleet.signing import OrderSender, read_key, write_key
from outfall_training.fleet.sites import load_sites


def add_keygen_arguments(parser: ArgumentParser) -> None:
    add_output(parser, "KEY")


def run_keygen(arguments: Namespace) -> None:
    line = write_key(arguments.output)
    print(f"Wrote {arguments.output}, which is secret, and {arguments.output}.pub. Put this in the device's site file:")
    print(f'\n[updates]\ntrusted_keys = ["{line}"]')


def add_order_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    add_replay(parser)
    parser.add_argument("--key", type=Path, required=True, help="from `outfall keygen`")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a file or folder, for `outfall install`")


def order_sender(arguments: Namespace, action: Action) -> OrderSender:
    return OrderSender(read_key(arguments.key), action, arguments.replay, arguments.output, arguments.site.is_dir())


add_promote_arguments = add_order_arguments


def run_promote(arguments: Namespace) -> None:
    order_sender(arguments, "promote").deliver_to_all(load_sites(arguments.site).values(), show)


def add_rollback_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser)
    parser.add_argument("--shadow", action="store_true", help="drop the shadow model, and leave the active one")


def run_rollback(arguments: Namespace) -> None:
    sender = order_sender(arguments, "discard" if arguments.shadow else "rollback")
    sender.deliver_to_all(load_sites(arguments.site).values(), show)
