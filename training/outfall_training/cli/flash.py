"""`outfall flash`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli import show
from outfall.cli.arguments import duration
from outfall.errors import OutfallError
from outfall.protocol.transfer import UpdateProgress
from outfall_training.cli.orders import add_order_arguments, order_sender
from outfall_training.fleet.rollout import plan_rollout, roll_out
from outfall_training.terminal import console


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a bundle, or a folder with one for each site")
    parser.add_argument("--shadow", action="store_true", help="run it beside the active model, without alerting")
    parser.add_argument("--canary", metavar="NAME", help="the site that goes first (default: the first file's)")
    parser.add_argument("--soak", type=duration, help="how long the canary is watched (default: three steps)")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="sites at a time, after the canary")


def run(arguments: Namespace) -> None:
    if arguments.at_once < 1:
        raise OutfallError("--at-once must be at least 1")
    sender = order_sender(arguments, "shadow" if arguments.shadow else "activate")
    targets = plan_rollout(arguments.site, arguments.model, arguments.canary, show)
    if targets[1:]:
        roll_out(sender, targets, arguments.soak, arguments.at_once, show)
        return
    bundle = targets[0].model.read_bytes()

    def show_progress(progress: UpdateProgress) -> None:
        sent = f"Sent {progress.received / len(bundle):.0%}"
        status.update("The device tries the model" if progress.stage == "trying" else sent)

    with console.status("Sending") as status:
        confirmation = sender.deliver(targets[0].site, bundle, show_progress)
    show(confirmation)
