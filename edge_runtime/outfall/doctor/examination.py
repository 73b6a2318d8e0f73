"""Every check of an installation, in order."""

from collections.abc import Iterator
from pathlib import Path

from outfall.doctor import CheckResult
from outfall.doctor.broker import check_broker
from outfall.doctor.machine import check_clock, check_cpu, check_disk
from outfall.doctor.tags import TagListener, TagReport
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.site.settings import changes, summarised
from outfall.times import Clock


def examine(site: Site, model: Path | None = None, state: Path | None = None, listen: int = 0) -> Iterator[CheckResult]:
    """`state` is the service's folder, and `listen` how long to listen to the tags."""
    yield CheckResult("ok", "site file", f"{site.name}, with {len(site.tags)} tags and a step of {site.step}")
    yield (cpu := check_cpu())
    result, bundle = CheckResult("note", "model", "not checked"), None
    if cpu.verdict != "FAIL":
        from outfall.doctor.model import check_model, running_site  # only once onnxruntime is known to load

        if state and (flashed := running_site(site, state)) is not site:
            yield CheckResult(
                "note", "settings", f"flashed ones run, and are checked: {summarised(changes(site, flashed))}"
            )
            site = flashed
        result, bundle = check_model(site, model, state)
    yield result
    tags = TagListener(site)
    yield check_clock(Clock().wall(), bundle.manifest.trained_until if bundle else None)
    yield check_disk(site, state)
    try:
        yield from check_broker(site, tags, listen, as_device=state is not None)
    except OutfallError as error:
        yield CheckResult("FAIL", "broker", str(error))
        return
    if listen:
        yield from TagReport(site, tags, bundle.model.profiles if bundle else {}, listen).results()
