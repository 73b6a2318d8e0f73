"""`outfall console`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.arguments import add_replay
from outfall.errors import OutfallError
from outfall.protocol.connection import new_client
from outfall.site import load_site, site_files


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sites", metavar="SITE", type=Path, nargs="+", help="a site file, or a folder of them")
    parser.add_argument("--port", type=int, default=8470, help="0 takes a free one (default: 8470)")
    parser.add_argument("--listen", metavar="ADDRESS", help="serve the network, such as on 0.0.0.0; it needs TLS")
    parser.add_argument("--cert", type=Path, metavar="FILE", help="the certificate for --listen, in PEM")
    parser.add_argument("--key", type=Path, metavar="FILE", help="its key (default: in the same file)")
    add_replay(parser)


def run(arguments: Namespace) -> None:
    try:
        from outfall.console import serve_console
    except ModuleNotFoundError as error:
        raise OutfallError(
            f"`outfall console` needs the extra outfall[console] ({error.name} is missing); "
            'run pip install ".[console]" in Outfall\'s folder'
        ) from None
    files = {file.resolve(): file for path in arguments.sites for file in site_files(path)}
    sites = [load_site(file) for file in files.values()]
    for site in sites:
        new_client(site.broker)  # a missing password or certificate will not mend itself, as a link may
    certificate = (arguments.cert, arguments.key or arguments.cert) if arguments.cert else None
    with serve_console(
        sites, arguments.port, replay=arguments.replay, listen=arguments.listen, certificate=certificate
    ) as address:
        print(f"The console is at {address} (Ctrl-C stops it)", flush=True)
        while True:
            time.sleep(3600)
