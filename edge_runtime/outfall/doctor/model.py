"""Whether a bundle fits the site, and runs here, fast enough."""

import time
from pathlib import Path

from outfall.bundle import CHECKS, Bundle, Checks
from outfall.doctor.findings import Finding
from outfall.encoding import unpack
from outfall.engine.pipeline import Engine
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import SECOND, format_time

_TIMED_STEPS = 20


def check_model(site: Site, path: Path) -> tuple[Finding, Bundle | None]:
    try:
        bundle = Bundle.load(path)
        bundle.verified_model(site)
    except OutfallError as error:
        return Finding("FAIL", "model", str(error)), None
    except OSError as error:
        return Finding("FAIL", "model", f"{path}: {error.strerror}"), None
    step_ms = _step_cost(bundle)
    text = (
        f"{bundle.id} in {path}, trained until {format_time(bundle.manifest.trained_until)}, "
        f"passes its check vectors; a step takes {step_ms:.1f} ms"
    )
    if step_ms > site.step / 2:
        return Finding("FAIL", "model", f"{text}, over half of {site.step}; train with a longer step"), bundle
    return Finding("ok", "model", text), bundle


def _step_cost(bundle: Bundle) -> float:
    """Milliseconds of CPU for one live step, on the last rows of the check vectors."""
    block = unpack(bundle.member(CHECKS), Checks).block
    engine = Engine(bundle.manifest.site, bundle.model)
    warm = max(len(block) - _TIMED_STEPS, 1)
    engine.advance(block.rows(0, warm))
    steps = list(block.rows(warm, len(block)).split(1))
    started = time.process_time()
    for step in steps:
        engine.advance(step)
    return (time.process_time() - started) * SECOND / max(len(steps), 1)
