"""`outfall run`."""

import logging
import os
import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.arguments import add_site
from outfall.errors import OutfallError
from outfall.site import Site, load_site
from outfall.times import Clock


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument("--state", type=Path, required=True, metavar="DIR", help="the journal, alerts and models")
    parser.add_argument("--model", type=Path, help="installed the first time it is seen, so it never undoes a flash")
    parser.add_argument("--replay", action="store_true", help="rehearse on what `outfall replay` sends")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    if not arguments.replay:
        _check_topics(site, arguments.site)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when numpy loads; its other threads would only spin
    from outfall.service.loop import Service

    stop = stop_requests()
    service = Service(site, arguments.state, arguments.model, replay=arguments.replay, clock=Clock())
    service.start()
    while not stop:
        service.turn()
    service.stop()


def stop_requests() -> list[int]:
    """Empty until a signal asks the process to end."""
    requests: list[int] = []
    for signal_number in signal.SIGTERM, signal.SIGINT:
        signal.signal(signal_number, lambda number, _: requests.append(number))
    return requests


def _check_topics(site: Site, path: Path) -> None:
    unheard = [name for name, tag in site.tags.items() if not (tag.topic or tag.is_lab or tag.formula)]
    if len(unheard) == len(site.tags) - len(site.formulas()):
        raise OutfallError(f"{path}: no tag has a topic, so there is nothing to listen to; give each sensor its topic")
    if unheard:
        logging.warning("These sensors have no topic in %s, so they will never be heard: %s", path, ", ".join(unheard))
