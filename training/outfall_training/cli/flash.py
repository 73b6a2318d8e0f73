"""`outfall flash`."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from outfall.bundle import Bundle
from outfall.cli.arguments import duration
from outfall.cli.operating import show
from outfall.client.session import Session
from outfall.errors import OutfallError, suggest
from outfall.times import roughly
from outfall.updates.requests import Progress
from outfall_training.fleet.ordering import Signer, add_order_arguments
from outfall_training.fleet.rollout import Target, roll_out, usual_soak, watch_canary
from outfall_training.fleet.sites import load_sites, model_of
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
    signer = Signer(arguments, "shadow" if arguments.shadow else "activate")
    targets = _targets(arguments)
    if len(targets) == 1:
        _flash_alone(signer, targets[0])
    else:
        flash = partial(_flash, signer)
        roll_out(targets, flash if arguments.output else partial(_canary, signer, arguments), flash, arguments.at_once)


def _targets(arguments: Namespace) -> list[Target]:
    """The canary is first. Every model is checked against its site before any is sent."""
    targets = []
    for file, site in load_sites(arguments.site).items():
        model = model_of(file, arguments.model) if arguments.model.is_dir() else arguments.model
        if model != arguments.model and not model.exists():
            show(f"{site.name}: left as it is, since there is no {model}")
            continue
        try:
            Bundle.load(model).verified_model(site)
        except OutfallError as error:
            raise OutfallError(f"{site.name}: {error}") from None
        targets.append(Target(site, model))
    names = [target.site.name for target in targets]
    if not names:
        raise OutfallError(f"{arguments.model} has no model for any site; north.toml takes north.outfall")
    if arguments.canary is not None and arguments.canary not in names:
        raise OutfallError(
            f"--canary: no site {arguments.canary!r} is to be flashed; {suggest(arguments.canary, names)}"
        )
    return sorted(targets, key=lambda target: target.site.name != arguments.canary)


def _flash(signer: Signer, target: Target) -> None:
    show(signer.deliver(target.site, target.model.read_bytes()))


def _flash_alone(signer: Signer, target: Target) -> None:
    bundle = target.model.read_bytes()

    def tell(progress: Progress) -> None:
        status.update(
            "The device tries the model"
            if progress.stage == "trying"
            else f"Sent {progress.received / len(bundle):.0%}"
        )

    with console.status("Sending") as status:
        confirmation = signer.deliver(target.site, bundle, tell)
    show(confirmation)


def _canary(signer: Signer, arguments: Namespace, target: Target) -> None:
    site = target.site
    soak = usual_soak(site) if arguments.soak is None else arguments.soak
    with Session(site, replay=arguments.replay) as session:
        before = session.status()
    _flash(signer, target)
    show(f"{site.name} is the canary, and is watched for {roughly(soak)}")
    with Session(site, replay=arguments.replay) as session:
        watch_canary(session, before, Bundle.load(target.model).id, soak)
