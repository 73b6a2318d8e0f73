"""`outfall doctor`: check an installation, then listen to its tags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

from outfall.cli.arguments import add_site, duration
from outfall.client.session import Session
from outfall.device.clock import Clock
from outfall.doctor.findings import Finding
from outfall.doctor.hearing import Hearing
from outfall.doctor.link import check_round_trip
from outfall.doctor.machine import check_clock, check_cpu, check_disk
from outfall.doctor.tags import TagReport
from outfall.engine.profile import TagProfile
from outfall.errors import OutfallError
from outfall.payloads import Router
from outfall.site import Site, load_site
from outfall.times import Duration


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument("--model", type=Path, help="the bundle to check (default: the active one under --state)")
    parser.add_argument("--state", type=Path, metavar="DIR", help="the service's state folder")
    parser.add_argument(
        "--listen",
        "--for",
        type=duration,
        default="30s",
        metavar="DURATION",
        help="how long to listen (default: 30s; 0s: not)",
    )


def run(arguments: Namespace) -> None:
    failed = []
    for finding in _examine(arguments):
        print(finding, flush=True)
        if finding.verdict == "FAIL":
            failed.append(finding)
    if failed:
        more = f" (and {len(failed) - 1} more, marked FAIL)" if failed[1:] else ""
        raise OutfallError(f"{failed[0].subject}: {failed[0].text}{more}")


def _examine(arguments: Namespace) -> Iterator[Finding]:
    site = load_site(arguments.site)
    router = Router(site)
    yield Finding("ok", "site file", f"{site.name}, with {len(site.tags)} tags and a step of {site.step}")
    yield (cpu := check_cpu())
    bundle = None
    if cpu.verdict == "FAIL" or (path := arguments.model or _active_bundle(arguments.state)) is None:
        yield Finding("note", "model", "not checked" + "; give a bundle as --model" * (cpu.verdict != "FAIL"))
    else:
        from outfall.doctor.model import check_model  # only once onnxruntime is known to load

        finding, bundle = check_model(site, path)
        yield finding
    yield check_clock(Clock().wall(), bundle.manifest.trained_until if bundle else None)
    yield check_disk(site, arguments.state)
    yield from _examine_broker(site, router, bundle.model.profiles if bundle else {}, arguments.listen)


def _active_bundle(state: Path | None) -> Path | None:
    if state is None:
        return None
    from outfall.updates.store import ModelStore  # only once onnxruntime is known to load
    from outfall.updates.viewing import FolderView

    store = ModelStore(FolderView(state))
    return store.bundle_path(store.roles.active) if store.roles.active else None


def _examine_broker(
    site: Site, router: Router, profiles: Mapping[str, TagProfile], listen: Duration
) -> Iterator[Finding]:
    hearing = Hearing(site, router)
    try:
        with Session(site) as session:
            yield check_round_trip(session)
            if not listen:
                return
            yield Finding("note", "tags", f"listening for {listen}")
            yield from hearing.listen(session, listen)
    except OutfallError as error:
        yield Finding("FAIL", "broker", str(error))
        return
    yield from TagReport(site, hearing, profiles, listen).findings()
