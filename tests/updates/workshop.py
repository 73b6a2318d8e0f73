"""Bundles that are wrong in chosen ways, and a site whose device trusts a key."""

import io
import json
import sys
import zipfile
from contextlib import ExitStack

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from outfall.cli import dispatch
from outfall.client.session import Session
from outfall.client.updates import send
from outfall.encoding import pack, unpack
from outfall.models.bundle import MANIFEST, PARAMETERS, Bundle, Parameters, bundle_id
from outfall.protocol.requests import ReplaySteps
from outfall.site import load_site
from outfall_training.fleet.signing import read_key, signed_update, write_key
from outfall_training.history import read_history
from outfall_training.replaying import replay
from tests.rig import SENSORS, Device, Listener, write_history, write_site

EVENT = {"ph": 130, "nh4": 130, "cond": 130}
FATAL_ROWS = 7  # a block of this many steps sets off `booby_trapped`


def command(*words):
    """In this process, which saves a start of Python each time."""
    return dispatch([str(word) for word in words])


def rebuilt(data, changes=None, comment=""):
    """A bundle with some members replaced. A comment alone gives the same model another id."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | (changes or {})).items():
            new.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        new.comment = comment.encode()
    return buffer.getvalue()


def with_manifest(data, change):
    manifest = json.loads(Bundle(data).member(MANIFEST))
    change(manifest)
    return rebuilt(data, {MANIFEST: json.dumps(manifest)})


def with_graph(data, change):
    """`change` edits the prediction's ONNX model."""
    bundle = Bundle(data)
    file = bundle.manifest.graphs[bundle.model.predictors["cod_now"].ensemble.graph]
    model = onnx.load_from_string(bundle.member(file))
    change(model)
    return rebuilt(data, {file: model.SerializeToString()})


def booby_trapped(data, factor=None, rows=FATAL_ROWS):
    """It passes its check vectors. In a block of `rows` steps it raises, or its answers are times `factor`."""

    def change(model):
        graph, output = model.graph, model.graph.output[0]
        factors = np.array([1] if factor is None else [1, factor], np.float32)
        graph.initializer.extend(
            [numpy_helper.from_array(factors, "factors"), numpy_helper.from_array(np.array([rows]), "fatal")]
        )
        graph.node.extend(
            [
                helper.make_node("Shape", [output.name], ["rows"], end=1),
                helper.make_node("Equal", ["rows", "fatal"], ["is_fatal"]),
                helper.make_node("Cast", ["is_fatal"], ["index"], to=onnx.TensorProto.INT64),
                helper.make_node("Gather", ["factors", "index"], ["factor"]),
                helper.make_node("Mul", [output.name, "factor"], ["trapped"]),
            ]
        )
        output.name = "trapped"

    return with_graph(data, change)


def deaf(data):
    """Its detector scores as before, but never calls that an event."""
    parameters = unpack(Bundle(data).member(PARAMETERS), Parameters)
    parameters.detectors["outlet"] = replace(parameters.detectors["outlet"], hrl=1e9, release=1e9)
    return rebuilt(data, {PARAMETERS: pack(parameters)})


def patched(code):
    """A `Device`'s prefix that runs some Python in the service's process first. There, `die()` is a kill -9."""
    opening = "import os, sys\nfrom outfall.cli import main\ndef die(*_): os.kill(os.getpid(), 9)"
    return [sys.executable, "-c", f"{opening}\n{code}\ndel sys.argv[1:4]\nmain()"]


class Works(ExitStack):
    """The simulated plant's site, with a key that it trusts, a listener and, once started, a device."""

    def __init__(self, folder, port, model, *, rehearsal=False, name="works", broker="", key=None):
        super().__init__()
        self.folder, self.model, self.rehearsal = folder, model, rehearsal
        self.key = key or folder / "key"
        line = self.key.with_suffix(".pub").read_text().strip() if key else write_key(self.key)
        self.file = write_site(folder / f"{name}.toml", port, broker, f'[updates]\ntrusted_keys = ["{line}"]')
        self.file.write_text(self.file.read_text().replace('"works"', f'"{name}"'))
        self.site, self.state = load_site(self.file), folder / f"{name}-state"
        self.original = model.read_bytes()
        self.first, self.options = bundle_id(self.original), ["--replay"] * rehearsal
        self.hear = Listener(port, f"{'outfall-replay' if rehearsal else 'outfall'}/{name}/#")
        self.callback(self.hear.close)
        self.device, self._next_step = None, 18_000_000_000

    def launch(self, **options):
        self.device = Device(self.file, self.state, self.model, *self.options, **options).start()
        self.callback(self.device.kill)

    def start(self, **options):
        """Stops the device if it runs. Returns the first status of its new life."""
        if self.device and self.device.process.poll() is None:
            self.stop()
        self.since = len(self.hear.heard)
        self.launch(**options)
        return self.hear.expect("status", since=self.since, state="online")

    def stop(self):
        since = len(self.hear.heard)
        assert self.device.terminate() == 0
        self.hear.expect("status", since=since, state="offline")

    def session(self):
        return Session(self.site, replay=self.rehearsal)

    def models(self):
        with self.session() as session:
            models = session.status().models
        return models.active, models.previous, models.shadow

    def signed(self, action="activate", bundle=b""):
        return signed_update(self.site, action, read_key(self.key), bundle, replay=self.rehearsal)

    def send(self, update, **options):
        with self.session() as session:
            return send(session, update, **options)

    def flash(self, bundle, action="activate"):
        self.send(self.signed(action, bundle))
        return bundle_id(bundle)

    def order(self, name, *words):
        return command(name, self.file, *words, "--key", self.key, *self.options)

    def answers(self, model):
        """Waits for a prediction from that model. The plant's gateway must be running."""
        return self.hear.next("predictions/cod_now", lambda estimate: estimate["value"] is not None, model=model)

    def rehearse(self, steps, labs=(), **levels):
        """One block of steady readings. Returns the time of its first step."""
        first, self._next_step = self._next_step, self._next_step + steps
        readings = {
            tag: [(100 * step, levels.get(tag, 100) + step % 3 / 10) for step in range(first, first + steps)]
            for tag in SENSORS
        }
        with self.session() as session:
            session.request(ReplaySteps(first, steps, readings, list(labs)))
        return 100 * first

    def replay(self, columns):
        history = read_history(self.site, [write_history(self.folder / "replayed.csv", columns)])
        replay(self.site, history, 1e9, lambda *_: None)
