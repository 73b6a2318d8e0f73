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
from msgspec.structs import fields, replace

from outfall.encoding import decode_custom, encode_custom, unpack
from outfall.engine.blocks import Block, Floats
from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.engine.model import Model, TagProfile
from outfall.engine.model_stages import model_stages
from outfall.engine.prediction import PredictorSpec
from outfall.engine.sensors.checks import SensorChecks
from outfall.engine.stage import Outputs
from outfall.errors import OutfallError, describe_failure
from outfall.site import Site, Tag
from outfall.site.formula import parse_formula, written
from outfall.site.renames import name_now
from outfall.units import same_unit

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
    """Each row of the block is a step."""
    outputs = Outputs(SensorChecks(site, model.profiles, fixed=True).check(replace(block, scan=site.step)))
    for stage in model_stages(site, model):
        stage.advance(outputs)
    return {
        **{f"prediction {name}": np.array([e.value, e.low, e.high]) for name, e in outputs.estimates.items()},
        **{f"detector {name}": scores for name, scores in outputs.scores.items()},
    }


def is_bundle(path: Path) -> bool:
    """By its content, or its name if that is damaged. A workbook is a zip too, but has no manifest."""
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST in archive.namelist() or path.suffix == ".outfall"
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return path.suffix == ".outfall"


def bundle_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Graphs(Mapping[str, Graph]):
    """Loads each graph on first use, so that one which is not used costs nothing."""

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

    def model_for(self, site: Site) -> Model:
        return _fitting_part(*_renamed(self.model, self.manifest.site, site), site)

    def verified_model(self, site: Site, *, in_part: bool = False) -> Model:
        """The model, once it is known to fit the site and to give here what it gave at training.

        With `in_part`, it is enough that one of the site's predictions and detectors fits. The others are left out.
        """
        model = self.model_for(site)
        if model.misfits and not (in_part and (model.predictors or model.detectors)):
            raise OutfallError(f"{self._source} does not fit the site file: {'; '.join(model.misfits)}. Train it again")
        checks = self._decode(CHECKS, Checks)
        try:
            outputs = check_outputs(self.manifest.site, self.model, checks.block)
        except Exception as error:  # parameters and graphs that do not belong together can fail in any way
            raise self._damaged(f"its check vectors do not run: {describe_failure(error)}") from None
        for name, actual in outputs.items():
            if name not in checks.expected or not _agree(actual, checks.expected[name]):
                raise OutfallError(f"{self._source} fails its check vectors for {name}; train it with this version")
        return model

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


def _renamed(model: Model, trained: Site, site: Site) -> tuple[Model, Site]:
    """The model and the site that it was trained for, with the names that their tags have now."""
    names = {old: now for old in trained.tags if (now := name_now(site.tags, old)) and now not in trained.tags}
    if not names or len(set(names.values())) < len(names):
        return model, trained

    def new(name: str) -> str:
        return names.get(name, name)

    def tag(old: Tag) -> Tag:
        composite = old.composite
        composite = composite and replace(composite, flow=composite.flow and new(composite.flow))
        return replace(old, composite=composite, formula=old.formula and written(parse_formula(old.formula), names))

    def predictor(spec: PredictorSpec) -> PredictorSpec:
        inputs = spec.ensemble.inputs
        inputs = replace(inputs, tags=[*map(new, inputs.tags)], aged=inputs.aged and new(inputs.aged))
        return replace(spec, ensemble=replace(spec.ensemble, inputs=inputs))

    renamed = Site(
        trained.name,
        trained.step,
        {new(name): tag(old) for name, old in trained.tags.items()},
        trained.timezone,
        predictions={
            name: replace(one, target=new(one.target), inputs=tuple(map(new, one.inputs)))
            for name, one in trained.predictions.items()
        },
        detectors={name: replace(one, inputs=tuple(map(new, one.inputs))) for name, one in trained.detectors.items()},
    )
    profiles = {new(name): profile for name, profile in model.profiles.items()}
    predictors = {name: predictor(spec) for name, spec in model.predictors.items()}
    return replace(model, profiles=profiles, predictors=predictors), renamed


def _fitting_part(model: Model, trained: Site, site: Site) -> Model:
    misfits: dict[str, None] = {}

    def fits(table: str, name: str) -> bool:
        differences = dict.fromkeys(_differences(trained, site, table, name))
        misfits.update(differences)
        return not differences

    predictors = {name: model.predictors[name] for name in site.predictions if fits("predictions", name)}
    detectors = {name: model.detectors[name] for name in site.detectors if fits("detectors", name)}
    tags = (name for name in model.profiles if name in site.tags and name in trained.tags)
    profiles = {name: model.profiles[name] for name in tags if not any(_tag_differences(trained, site, name))}
    return Model(model.id, profiles, predictors, detectors, model.graphs, list(misfits))


def lacking(subject: str) -> str:
    """The misfit of a model that has no such `predictions.NAME` or `detectors.NAME`."""
    table, _, name = subject.partition(".")
    return f"it has no {table.removesuffix('s')} {name!r}"


def _differences(trained: Site, site: Site, table: str, name: str) -> Iterator[str]:
    """What keeps one prediction or detector from running."""
    if trained.step != site.step:
        yield f"it was trained at a step of {trained.step}, not {site.step}"
    if trained.timezone != site.timezone:
        yield f"it was trained in the time zone {trained.timezone}, not {site.timezone}"
    before, now = getattr(trained, table).get(name), getattr(site, table)[name]
    if before is None:
        yield lacking(f"{table}.{name}")
        return
    for key in (field.name for field in fields(now) if field.name != "labels"):
        if (was := getattr(before, key)) != getattr(now, key):
            yield f"it was trained with {table}.{name}.{key} = {_shown(was)}, not {_shown(getattr(now, key))}"
    only = replace(site, limits={}, **{"predictions": {}, "detectors": {}, table: {name: now}})
    for tag in only.modelled_tags():
        yield from _tag_differences(trained, site, tag)


def _tag_differences(trained: Site, site: Site, name: str) -> Iterator[str]:
    before, now = trained.tags.get(name, site.tags[name]), site.tags[name]
    if not same_unit(before.unit, now.unit):
        yield f"it was trained with tags.{name}.unit = {before.unit!r}, not {now.unit!r}"
    if before.is_lab != now.is_lab:
        yield f"it was trained {'with' if before.is_lab else 'without'} tags.{name}.lab_delay"
    if (before.formula and parse_formula(before.formula)) != (now.formula and parse_formula(now.formula)):
        yield f"it was trained with tags.{name}.formula = {before.formula!r}, not {now.formula!r}"
    if before.composite != now.composite:
        yield f"it was trained with another tags.{name}.composite"


def _shown(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=encode_custom).decode()
