"""models/ in the state folder: the installed bundles, and the record of their roles."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from outfall.encoding import decode_custom
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.models.bundle import Bundle, bundle_id
from outfall.site.renames import Lineage
from outfall.store.folder import StateFolder

_ANY_KEY = "*"
_COPIES = "roles.json", "roles-copy.json"  # written in this order, so the first that is whole is the newest


class Outcome(Struct, frozen=True):
    """What became of the newest order."""

    ticket: str
    ok: bool | None = None  # None: it is under way, or was cut off
    message: str = ""


class Pair(Struct, frozen=True):
    settings: str
    model: str | None


class Flashed(Struct, frozen=True):
    settings: str
    over: str  # the site file's settings at the time; once those differ, the file has been edited
    before: Pair | None  # what a rollback goes to, until a model is flashed alone
    probation: Literal["could see", "was blind"] | None  # before the flash; None once the settings have passed


class Roles(Struct, frozen=True, omit_defaults=True):
    """Flashed settings are kept here too, so that one write changes them and the model together."""

    active: str | None
    previous: str | None
    shadow: str | None
    given: tuple[str, ...]  # every --model so far
    barred: tuple[str, ...]  # models that kept killing the service
    signed_at: dict[str, int]  # by key: the time of its newest order
    outcome: Outcome | None
    flashed: Flashed | None = None
    lineage: Lineage = {}

    @property
    def earlier_pair(self) -> Pair | None:
        return self.flashed.before if self.flashed else None

    @property
    def held(self) -> set[str]:
        earlier = self.earlier_pair.model if self.earlier_pair else None
        return {model for model in (self.active, self.previous, self.shadow, earlier) if model}

    def activating(self, model: str, *, keep_previous: bool = True) -> "Roles":
        """The active model becomes the previous one, unless it has failed."""
        outgoing = self.active if keep_previous and self.active not in self.barred else None
        previous = self.previous if model == self.active else outgoing
        shadow = None if self.shadow == model else self.shadow
        barred = tuple(other for other in self.barred if other != model)
        flashed = self.flashed
        if flashed and keep_previous and model != self.active:
            flashed = replace(flashed, before=None, probation=None)
        return replace(self, active=model, previous=previous, shadow=shadow, barred=barred, flashed=flashed)

    def shadowing(self, model: str | None) -> "Roles":
        return replace(self, shadow=model, barred=tuple(other for other in self.barred if other != model))

    def newest_order(self, trusted_keys: list[str]) -> int:
        """Only keys that are still trusted count, so that replacing a key undoes what a wrong clock did with it."""
        return max(self.signed_at.get(key, 0) for key in (_ANY_KEY, *trusted_keys))


class ModelStore:
    """Memory is the working copy, so that a full disk stops neither the start nor a rollback."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self.path = folder, folder.path / "models"
        self._unstored: dict[str, bytes] = {}
        self.failure: str | None = None
        copies = [self._read_roles(self.path / name) for name in _COPIES]
        self.roles = copies[0] or copies[1] or self._guess_roles()
        self.is_guessed = not any(copies) and self.roles.active is not None
        self._is_stored = copies[0] == copies[1] == self.roles

    def read(self, model: str) -> bytes:
        """A file's name is the digest of its content, so any damage shows."""
        if model in self._unstored:
            return self._unstored[model]
        path = self.bundle_path(model)
        try:
            if bundle_id(data := path.read_bytes()) == model:
                return data
            self._folder.set_aside(path, "its content has changed")
        except OSError as error:
            raise OutfallError(f"{path.name} cannot be read ({error.strerror})") from None
        raise OutfallError(f"{path.name} is damaged")

    def read_active(self) -> bytes:
        """Empty if there is none."""
        return self.read(self.roles.active) if self.roles.active else b""

    def keep(self, bundle: Bundle) -> None:
        """It is written with the next change of roles, unless a whole copy is there."""
        try:
            self.read(bundle.id)
        except OutfallError:
            self._unstored[bundle.id], self._is_stored = bundle.data, False

    def change(self, roles: Roles) -> None:
        """Takes effect even if it cannot be stored yet."""
        self.roles, self._is_stored = roles, self._is_stored and roles == self.roles
        self.save()

    def commit(self, roles: Roles) -> None:
        """Takes effect only if it is stored."""
        before = self.roles
        self.change(roles)
        if failure := self.failure:
            self.roles = before
            self.save()
            raise OutfallError(f"the device cannot store the change ({failure}); free some of its disk")

    def save(self) -> None:
        """Bundles go first, so that the record never names one that is not there."""
        if self._is_stored:
            return
        self._unstored = {model: data for model, data in self._unstored.items() if model in self.roles.held}
        try:
            for model in list(self._unstored):
                write_atomically(self.bundle_path(model), self._unstored[model])
                del self._unstored[model]
            for name in _COPIES:
                write_atomically(self.path / name, msgspec.json.encode(self.roles))
        except OSError as error:
            self.failure = f"{self.path.name}: {error.strerror}"
            return
        self._is_stored, self.failure = True, None
        with suppress(OSError):
            self._tidy()

    def _tidy(self) -> None:
        for path in (*self.path.glob("*.outfall"), *self.path.glob(".*.partial")):
            if path.stem not in self.roles.held:
                path.unlink()
        if self.roles.active:
            os.utime(self.bundle_path(self.roles.active))  # for `_guess_roles`

    def bundle_path(self, model: str) -> Path:
        return self.path / f"{model}.outfall"

    def _read_roles(self, path: Path) -> Roles | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=Roles, dec_hook=decode_custom)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            self._folder.set_aside(path, error)
            return None

    def _guess_roles(self) -> Roles:
        """With no record, the newest bundle is the active one, and no order from before the last change is taken."""
        traces = [*self.path.glob("*.outfall"), *self.path.glob("roles*")]
        traces.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        active, previous, *_ = *(path.stem for path in traces if path.suffix == ".outfall"), None, None
        signed_at = {_ANY_KEY: traces[0].stat().st_mtime_ns // 1_000_000} if traces else {}
        return Roles(active, previous, None, (), (), signed_at, None)
