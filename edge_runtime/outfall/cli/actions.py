"""The commands by which an operator acts on a device: `ack`, `shelve`, `maintain`, `lab` and `install`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from outfall.cli import import_workstation, show
from outfall.cli.arguments import add_replay, add_site, duration, site_time
from outfall.client.labs import sheet_results, typed_result, withdrawal
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.requests import Acknowledge, AcknowledgeSeveral, Maintain, Request, Shelve
from outfall.site import load_site
from outfall.times import SECOND


def add_ack_arguments(parser: ArgumentParser) -> None:
    _add_operator_arguments(parser)
    parser.add_argument(
        "alerts", nargs="*", metavar="ALERT", help="such as event/outlet, or an id from `outfall alerts`"
    )
    parser.add_argument("--ended", action="store_true", help="all that have ended unacknowledged")
    verdict = parser.add_mutually_exclusive_group()
    verdict.add_argument("--real", action="store_const", const=True, help="the event was real; retraining uses this")
    verdict.add_argument("--false-alarm", action="store_const", const=False, dest="real", help="it was not")
    parser.add_argument("--note", default="", help="for the audit trail; with --real, it names the event")


def run_ack(arguments: Namespace) -> None:
    alerts, real, note = arguments.alerts, arguments.real, arguments.note
    if not (alerts or arguments.ended):
        raise OutfallError("say which alert: KIND/NAME, an id from `outfall alerts`, or --ended")
    if arguments.ended and real is not None:
        raise OutfallError("a verdict is for events that you name; give their ids in place of --ended")
    if arguments.ended or (alerts[1:] and real is None):
        _ask(arguments, AcknowledgeSeveral(tuple(alerts), arguments.ended, note))
    else:
        _ask(arguments, *(Acknowledge(alert, real, note) for alert in alerts))


def add_shelve_arguments(parser: ArgumentParser) -> None:
    _add_operator_arguments(parser)
    parser.add_argument("alert", metavar="KIND/NAME", help="such as event/outlet")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="such as 4h; at most 7d")
    length.add_argument("--out-of-service", action="store_true", help="until --end")
    length.add_argument("--end", action="store_const", const=0, dest="length", help="bring the alert back now")
    parser.add_argument("--note", default="", help="why, for the audit trail")


def run_shelve(arguments: Namespace) -> None:
    seconds = None if arguments.out_of_service else arguments.length / SECOND
    _ask(arguments, Shelve(arguments.alert, seconds, arguments.note))


def add_maintain_arguments(parser: ArgumentParser) -> None:
    _add_operator_arguments(parser)
    parser.add_argument("tag", metavar="TAG")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--for", type=duration, dest="length", metavar="DURATION", help="such as 30min")
    length.add_argument("--end", action="store_const", const=0, dest="length", help="the work is done")


def run_maintain(arguments: Namespace) -> None:
    _ask(arguments, Maintain(arguments.tag, arguments.length / SECOND))


def add_lab_arguments(parser: ArgumentParser) -> None:
    _add_operator_arguments(parser)
    parser.add_argument("tag", metavar="TAG|FILE", help="a lab tag, or the lab's spreadsheet (on a workstation)")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="such as 42.5 or '<25'")
    parser.add_argument("--sampled", metavar="TIME", help="the same time again corrects the result")
    parser.add_argument("--was", type=float, metavar="VALUE", help="picks one of two samples with that time")
    parser.add_argument("--withdraw", action="store_true", help="take back a result with the wrong tag or date")
    parser.add_argument("--note", default="", help="for the audit trail")


def run_lab(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    sampled = None if arguments.sampled is None else site_time(arguments.sampled, site, "--sampled")
    if arguments.withdraw and arguments.value is not None:
        raise OutfallError("--withdraw takes no value; to pick one of two samples, give --was VALUE")
    if arguments.withdraw:
        _ask(arguments, replace(withdrawal(site, arguments.tag, sampled, arguments.was), note=arguments.note))
        return
    if arguments.value is not None or arguments.tag in site.tags:
        request = typed_result(site, arguments.tag, arguments.value, sampled, arguments.was)
        _ask(arguments, replace(request, note=arguments.note))
        return
    path = Path(arguments.tag)
    history = import_workstation("terminal", "Reading a file of results").load_history(site, [path], needs=())
    if clash := next((tally.unit_clash for tally in history.tallies.values() if tally.unit_clash), None):
        raise OutfallError(f"{clash}, so nothing was sent; give the sheet's column the tag's unit")
    requests = sheet_results(history.lab_results(site))
    if not requests:
        raise OutfallError(f"{path} holds no result for a tag with a lab_delay; check the tags' `column`")
    _ask(arguments, *(replace(request, note=arguments.note) for request in requests))


def add_install_arguments(parser: ArgumentParser) -> None:
    _add_operator_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="a signed update, or a folder with <site name>.update")


def run_install(arguments: Namespace) -> None:
    """It needs no key: the file is signed, and the service checks it as it does any update."""
    from outfall.client.updates import Update, file_name, send  # late, as it loads numpy

    site = load_site(arguments.site)
    update = Update.load(arguments.file / file_name(site) if arguments.file.is_dir() else arguments.file)
    with Session(site, replay=arguments.replay) as session:
        show(send(session, update, arguments.by))


def _add_operator_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_replay(parser)
    parser.add_argument("--by", default="", metavar="NAME", help="for the audit trail (default: your login name)")


def _ask(arguments: Namespace, *requests: Request) -> None:
    """Prints the device's confirmation of each."""
    with Session(load_site(arguments.site), replay=arguments.replay) as session:
        for request in requests:
            request.by = arguments.by
            show(session.request(request).message)
