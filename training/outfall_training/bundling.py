"""Writing a bundle. The same models give the same bytes."""

import io
import zipfile

import msgspec
import numpy as np

from outfall import __version__
from outfall.bundle import CHECKS, FORMAT, MANIFEST, PARAMETERS, Bundle, Checks, Manifest, Parameters, check_outputs
from outfall.encoding import encode_custom, pack
from outfall.engine.blocks import Block
from outfall.engine.graphs import Graph
from outfall.engine.model import Model
from outfall.site import Site

_CHECK_STEPS = 128


def build_bundle(site: Site, block: Block, parameters: Parameters, graphs: dict[str, bytes]) -> Bundle:
    trained_site = site.as_modelled()  # a bundle gets passed around, and a new topic must not make a new model
    files = {name: f"graphs/{number}.onnx" for number, name in enumerate(graphs)}
    period = block.first * site.step, (block.first + len(block) - 1) * site.step
    manifest = Manifest(FORMAT, __version__, *period, trained_site, files)
    loaded = {name: Graph(graph) for name, graph in graphs.items()}
    model = Model("", parameters.profiles, parameters.predictors, parameters.detectors, loaded)
    sample = _fullest_stretch(block)
    members = {
        MANIFEST: msgspec.json.format(msgspec.json.encode(manifest, enc_hook=encode_custom)),
        PARAMETERS: pack(parameters),
        CHECKS: pack(Checks(sample, check_outputs(trained_site, model, sample))),
        **{files[name]: graph for name, graph in graphs.items()},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return Bundle(buffer.getvalue())


def _fullest_stretch(block: Block) -> Block:
    """The latest stretch with the most readings, so that the check exercises every model."""
    steps = min(_CHECK_STEPS, len(block))
    totals = np.cumsum([0, *np.count_nonzero(~np.isnan(block.values), axis=1)])
    readings = totals[steps:] - totals[:-steps]
    start = int(np.flatnonzero(readings == readings.max())[-1])
    return block.rows(start, start + steps)
