"""What the operators' commands share."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import add_replay, add_site
from outfall.client.session import Session
from outfall.protocol.requests import Request
from outfall.site import load_site


def add_operator_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_replay(parser)
    parser.add_argument("--by", default="", metavar="NAME", help="for the audit trail (default: your login name)")


def ask(arguments: Namespace, *requests: Request) -> None:
    """Prints the device's confirmation of each."""
    with Session(load_site(arguments.site), replay=arguments.replay) as session:
        for request in requests:
            request.by = arguments.by
            show(session.request(request).message)


def show(line: str) -> None:
    """Text that came over the network must not steer the terminal."""
    print("".join(character if character.isprintable() else "?" for character in line), flush=True)
