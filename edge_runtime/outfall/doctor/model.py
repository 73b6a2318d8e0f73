"""Whether a bundle fits the site, and runs here, fast enough."""

import time
from pathlib import Path

from outfall.bundle import CHECKS, Bundle, Checks
from outfall.doctor import CheckResult
from outfall.encoding import unpack
from outfall.engine.pipeline import Engine
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import SECOND, format_time
from outfall.updates.store import ModelStore
from outfall.updates.viewing import FolderView

_TIMED_STEPS = 20


def check_model(site: Site, path: Path | None, state: Path | None) -> tuple[CheckResult, Bundle | None]:
    """The bundle at `path`, or else the active one in the service's folder."""
    if path is None and state and (store := ModelStore(FolderView(state))).roles.active:
        path = store.bundle_path(store.roles.active)
    if path is None:
        return CheckResult("note", "model", "not checked; give a bundle as --model"), None
    try:
        bundle = Bundle.load(path)
        bundle.verified_model(site)
    except OutfallError as error:
        return CheckResult("FAIL", "model", str(error)), None
    except OSError as error:
        return CheckResult("FAIL", "model", f"{path}: {error.strerror}"), None
    step_ms = _step_cost(bundle)
    text = (
        f"{bundle.id} in {path}, trained until {format_time(bundle.manifest.trained_until)}, "
        f"passes its check vectors; a step takes {step_ms:.1f} ms"
    )
    if step_ms > site.step / 2:
        return CheckResult("FAIL", "model", f"{text}, over half of {site.step}; train with a longer step"), bundle
    return CheckResult("ok", "model", text), bundle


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
