"""`outfall flash`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from outfall.cli import show
from outfall.cli.arguments import duration
from outfall.errors import OutfallError
from outfall.protocol.transfer import UpdateProgress
from outfall_training.cli.orders import add_order_arguments, order_sender
from outfall_training.fleet.rollout import plan_rollout, preview, roll_out
from outfall_training.terminal import console


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser)
    parser.add_argument(
        "model", type=Path, nargs="?", metavar="MODEL", help="a bundle, or a folder with one for each site"
    )
    parser.add_argument("--with-site", action="store_true", help="send the site's settings too, or alone")
    parser.add_argument("--dry-run", action="store_true", help="only print what would change")
    parser.add_argument("--shadow", action="store_true", help="run it beside the active model, without alerting")
    parser.add_argument("--canary", metavar="NAME", help="the site that goes first (default: the first file's)")
    parser.add_argument("--soak", type=duration, help="how long the canary is watched (default: three steps)")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="sites at a time, after the canary")


def run(arguments: Namespace) -> None:
    if arguments.at_once < 1:
        raise OutfallError("--at-once must be at least 1")
    if not (arguments.model or arguments.with_site):
        raise OutfallError("there is nothing to flash; give a MODEL, --with-site, or both")
    if arguments.shadow and arguments.with_site:
        raise OutfallError("settings cannot run as a shadow; flash them with --with-site, and then the shadow")
    sender = replace(
        order_sender(arguments, "shadow" if arguments.shadow else "activate"), with_site=arguments.with_site
    )
    targets = plan_rollout(arguments.site, arguments.model, arguments.canary, show, with_site=arguments.with_site)
    for target in targets if arguments.with_site or arguments.dry_run else ():
        for line in preview(sender, target):
            show(line)
    if arguments.dry_run:
        show("Nothing was sent")
        return
    if targets[1:]:
        roll_out(sender, targets, arguments.soak, arguments.at_once, show)
        return
    bundle = targets[0].bundle()

    def show_progress(progress: UpdateProgress) -> None:
        sent = f"Sent {min(progress.received / max(len(bundle), 1), 1):.0%}"
        status.update("The device tries it" if progress.stage == "trying" else sent)

    with console.status("Sending") as status:
        confirmation = sender.deliver(targets[0].site, bundle, show_progress)
    show(confirmation)
