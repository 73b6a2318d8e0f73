"""`outfall install`. It needs no key: the file is signed, and the service checks it as it does any update."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.operating import add_operator_arguments, show
from outfall.client.session import Session
from outfall.site import load_site
from outfall.updates.sending import Update, file_name, send


def add_arguments(parser: ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="a signed update, or a folder with <site name>.update")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    update = Update.load(arguments.file / file_name(site) if arguments.file.is_dir() else arguments.file)
    with Session(site, replay=arguments.replay) as session:
        show(send(session, update, arguments.by))
