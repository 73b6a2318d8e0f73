"""A bundle: a zip of a manifest, parameters, ONNX graphs and check vectors. It is data, with no pickle or code."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from outfall.encoding import decode_custom, unpack
from outfall.engine.blocks import Block, Floats
from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.engine.model import Model
from outfall.engine.pipeline import Engine
from outfall.engine.prediction import PredictorSpec
from outfall.engine.profile import TagProfile
from outfall.errors import OutfallError
from outfall.site import Site

T = TypeVar("T")

FORMAT = 1
MAX_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_MANIFEST_BYTES = 16 * 2**20
MANIFEST, PARAMETERS, CHECKS = "manifest.json", "parameters.msgpack", "checks.msgpack"

# Processors round differently, and a rounding can send a row down another branch of a tree.
_CHECK_TOLERANCE = 1e-3
_CHECK_ROWS_THAT_MAY_DIFFER = 0.02


class Versioned(Struct):
    format: int


class Manifest(Versioned):
    outfall: str  # the version that trained it
    trained_from: int
    trained_until: int
    site: Site  # as trained, without broker, topics, limits or keys
    graphs: dict[str, str]  # a graph's name, and its file in the zip


class Parameters(Struct):
    profiles: dict[str, TagProfile]
    predictors: dict[str, PredictorSpec]
    detectors: dict[str, DetectorSpec]


class Checks(Struct):
    """Raw steps, and what a fresh engine made of them at training."""

    block: Block
    expected: dict[str, Floats]


def check_outputs(site: Site, model: Model, block: Block) -> dict[str, Floats]:
    outputs = Engine(site, model).advance(block)
    return {
        **{f"prediction {name}": np.array([e.value, e.low, e.high]) for name, e in outputs.estimates.items()},
        **{f"detector {name}": scores for name, scores in outputs.scores.items()},
    }


def bundle_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Graphs(Mapping[str, Graph]):
    """Loads each graph on first use, so one that only reports need costs the device nothing."""

    def __init__(self, bundle: "Bundle") -> None:
        self._bundle = bundle
        self._loaded: dict[str, Graph] = {}

    def __getitem__(self, name: str) -> Graph:
        if name not in self._loaded:
            self._loaded[name] = Graph(self._bundle.member(self._bundle.manifest.graphs[name]))
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bundle.manifest.graphs)

    def __len__(self) -> int:
        return len(self._bundle.manifest.graphs)


class Bundle:
    def __init__(self, data: bytes, source: str = "the model") -> None:
        self.data, self.id, self._source = data, bundle_id(data), source
        if len(data) > MAX_BYTES:
            raise OutfallError(f"{source} is over {MAX_BYTES >> 20} MB, the limit for a bundle")
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise self._damaged("it is not a whole zip file") from None
        if sum(member.file_size for member in self._zip.infolist()) > MAX_UNPACKED_BYTES:
            raise OutfallError(f"{source} unpacks to over {MAX_UNPACKED_BYTES >> 20} MB, the limit for a bundle")
        if (version := self._decode(MANIFEST, Versioned).format) > FORMAT:
            raise OutfallError(
                f"{source} has format version {version}, and this Outfall reads up to {FORMAT}; upgrade Outfall here"
            )
        self.manifest = self._decode(MANIFEST, Manifest)

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        with path.open("rb") as file:
            return cls(file.read(min(path.stat().st_size, MAX_BYTES) + 1), str(path))

    @cached_property
    def model(self) -> Model:
        parameters = self._decode(PARAMETERS, Parameters)
        return Model(self.id, parameters.profiles, parameters.predictors, parameters.detectors, Graphs(self))

    def verified_model(self, site: Site) -> Model:
        """The model, once it is known to fit the site and to give here what it gave at training."""
        if differences := list(_differences(self.manifest.site, site)):
            raise OutfallError(f"{self._source} does not fit the site file: {'; '.join(differences)}. Train it again")
        checks = self._decode(CHECKS, Checks)
        try:
            outputs = check_outputs(self.manifest.site, self.model, checks.block)
        except OutfallError:
            raise
        except Exception as error:  # parameters and graphs that do not belong together can fail in any way
            raise self._damaged(f"its check vectors do not run: {error!r}") from None
        for name, actual in outputs.items():
            if name not in checks.expected or not _agree(actual, checks.expected[name]):
                raise OutfallError(f"{self._source} fails its check vectors for {name}; train it with this version")
        return self.model

    def member(self, name: str, limit: int = MAX_UNPACKED_BYTES) -> bytes:
        try:
            entry = self._zip.getinfo(name)
            if entry.file_size > limit or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self._damaged(f"{name} is too large, or is not deflated")
            with self._zip.open(entry) as file:
                return file.read(entry.file_size + 1)  # a bounded read, whatever size the entry claims
        except (KeyError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise self._damaged(str(error)) from None

    def _decode(self, name: str, kind: type[T]) -> T:
        try:
            if name == MANIFEST:
                return msgspec.json.decode(self.member(name, MAX_MANIFEST_BYTES), type=kind, dec_hook=decode_custom)
            return unpack(self.member(name), kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self._damaged(f"{name}: {error}") from None

    def _damaged(self, why: str) -> OutfallError:
        return OutfallError(f"{self._source} is damaged, or is no Outfall bundle ({why}); copy or train it again")


def _agree(actual: Floats, expected: Floats) -> bool:
    if actual.shape != expected.shape:
        return False
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    close = np.isclose(actual, expected, rtol=0, atol=_CHECK_TOLERANCE * scale, equal_nan=True)
    return bool((~close).mean() <= _CHECK_ROWS_THAT_MAY_DIFFER)


def _differences(trained: Site, site: Site) -> Iterator[str]:
    if trained.step != site.step:
        yield f"it was trained at a step of {trained.step}, not {site.step}"
    if trained.timezone != site.timezone:
        yield f"it was trained in the time zone {trained.timezone}, not {site.timezone}"
    for name, prediction in site.predictions.items():
        if name not in trained.predictions:
            yield f"it has no prediction {name!r}"
        elif trained.predictions[name] != prediction:
            yield f"its prediction {name!r} has another target, inputs, horizon or method"
    for name, detector in site.detectors.items():
        if name not in trained.detectors:
            yield f"it has no detector {name!r}"
        elif msgspec.structs.replace(trained.detectors[name], labels=detector.labels) != detector:
            yield f"its detector {name!r} has other inputs, false_alarms_per_week or method"
    for name in site.modelled_tags():
        before, now = trained.tags.get(name, site.tags[name]), site.tags[name]
        if before.unit != now.unit:
            yield f"it has the tag {name!r} in the unit {before.unit!r}, not {now.unit!r}"
        if (before.is_lab, before.composite) != (now.is_lab, now.composite):
            yield f"it has the tag {name!r} with another lab_delay or composite"
