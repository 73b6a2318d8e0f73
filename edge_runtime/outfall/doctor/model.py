"""Whether a bundle fits the site, and runs here, fast enough."""

from pathlib import Path

from outfall.doctor import CheckResult
from outfall.engine.plant import Plant
from outfall.errors import OutfallError
from outfall.models.bundle import Bundle
from outfall.models.roles import ModelStore
from outfall.models.settings import Settings
from outfall.models.trial import step_cost
from outfall.site import Site
from outfall.site.settings import changes
from outfall.store.folder import FolderView
from outfall.times import format_time


def running_site(file: Site, state: Path) -> Site:
    """`file` itself, unless other settings have been flashed."""
    settings = Settings(file, ModelStore(FolderView(state)))
    return settings.to_run() if changes(file, settings.declared) else file


def check_model(site: Site, path: Path | None, state: Path | None) -> tuple[CheckResult, Bundle | None]:
    """The bundle at `path`, or else the active one in the service's folder."""
    if path is None and state and (store := ModelStore(FolderView(state))).roles.active:
        path = store.bundle_path(store.roles.active)
    if path is None:
        return CheckResult("note", "model", "not checked; give a bundle as --model"), None
    try:
        bundle = Bundle.load(path)
        step_ms = step_cost(Plant(site.as_modelled(), bundle.verified_model(site)))
    except OutfallError as error:
        return CheckResult("FAIL", "model", str(error)), None
    except OSError as error:
        return CheckResult("FAIL", "model", f"{path}: {error.strerror}"), None
    text = (
        f"{bundle.id} in {path}, trained until {format_time(bundle.manifest.trained_until)}, "
        f"passes its check vectors; a step takes {step_ms:.1f} ms"
    )
    if step_ms > site.step / 2:
        return CheckResult("FAIL", "model", f"{text}, over half of {site.step}; train with a longer step"), bundle
    return CheckResult("ok", "model", text), bundle
