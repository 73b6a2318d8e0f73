"""`outfall notify`."""

import logging
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from outfall.cli import show
from outfall.cli.arguments import Files
from outfall.cli.run import stop_requests
from outfall.errors import OutfallError
from outfall.notifier.background import in_background
from outfall.notifier.recipients import LONGEST_SEND, outcome_of
from outfall.notifier.wording import trial_message
from outfall.site import Site, load_site, site_files
from outfall.times import SECOND, Clock


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sites", action=Files, nargs="+", metavar="SITE", help="site files, or folders of them")
    parser.add_argument("--state", type=Path, metavar="DIR", help="keeps what has been told")
    parser.add_argument("--test", action="store_true", help="send one message by each rule, and stop")
    parser.add_argument("--replay", action="store_true", help="tell of the rehearsal, not of the live service")


def run(arguments: Namespace) -> None:
    _log_only_our_own_words()
    sites = _sites_with_rules(arguments.sites)
    try:
        from outfall.notifier.loop import Notifier
    except ModuleNotFoundError as error:
        raise OutfallError(
            f"`outfall notify` needs the extra outfall[notify] ({error.name} is missing); "
            'run pip install ".[notify]" in Outfall\'s folder'
        ) from None
    if arguments.test:
        return _test(sites)
    if arguments.state is None:
        raise OutfallError("give --state DIR, a folder in which the notifier keeps what it has told")
    stop = stop_requests()
    notifier = Notifier(sites, arguments.state, replay=arguments.replay, clock=Clock())
    while not stop:
        notifier.turn()
        notifier.rest()
    return notifier.stop()


def _log_only_our_own_words() -> None:
    """The logs and warnings of Apprise and its libraries may quote a URL."""
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("outfall"))
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)


def _sites_with_rules(paths: list[Path]) -> list[Site]:
    files = {file.resolve(): file for path in paths for file in site_files(path)}
    sites = [load_site(file) for file in files.values()]
    if twice := [name for name, count in Counter(site.name for site in sites).items() if count > 1]:
        raise OutfallError(f"two site files have the name {twice[0]!r}; give each site its own")
    silent = [site.name for site in sites if not site.notify]
    if len(silent) == len(sites):
        raise OutfallError('there is nobody to tell; add a table such as [notify.duty], with url_file = "duty.url"')
    if silent:
        logging.getLogger("outfall").warning("Nobody is told of %s, which have no [notify.NAME]", ", ".join(silent))
    return [site for site in sites if site.notify]


def _test(sites: list[Site]) -> None:
    failures = 0
    for site in sites:
        attempts = {name: in_background(partial(_try_rule, site, name)) for name in site.notify}
        deadline = time.monotonic() + LONGEST_SEND / SECOND
        for name, attempt in attempts.items():
            wait([attempt], deadline - time.monotonic())
            failure = outcome_of(attempt) if attempt.done() else "the service hangs"
            failures += failure is not None
            show(f"{site.name}: {name}: " + (f"FAILED: {failure}" if failure else "sent"))
    if failures:
        raise OutfallError(f"{failures} of the rules could not send; check their URLs, and that their services are up")


def _try_rule(site: Site, name: str) -> str | None:
    from outfall.notifier.sending import Address, read_url

    try:
        return Address(*read_url(site, name)).send(trial_message(site, name, Clock().now()))
    except OutfallError as error:
        return str(error).removeprefix(f"{site.name}: ")
