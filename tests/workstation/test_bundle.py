import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from outfall.encoding import pack, unpack
from outfall.errors import OutfallError
from outfall.models.bundle import CHECKS, MANIFEST, Bundle, Checks
from outfall.site import load_site
from tests.rig import outfall, write_site


def altered(path, name, change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return buffer.getvalue()


def test_the_same_history_gives_the_same_bundle_whatever_the_broker(trained, tmp_path):
    done = outfall(
        "train", write_site(tmp_path / "site.toml", port=1999), trained.history, "-o", tmp_path / "m.outfall"
    )
    assert (tmp_path / "m.outfall").read_bytes() == trained.model.read_bytes()
    assert "[2/2]" in done.stderr
    assert "cod_now" in (tmp_path / "m.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('step = "100ms"', 'step = "1s"', "a step of 100ms, not 1s"),
        ("[tags.ph]", '[tags.ph]\nunit = "mV"', "unit"),
        ("cod_now", "cod_soon", "no prediction 'cod_soon'"),
        ('"nh4", "cond"]', '"cond"]', "detectors.outlet.inputs = "),
    ],
)
def test_a_bundle_for_another_site_file_is_refused(trained, tmp_path, old, new, message):
    path = write_site(tmp_path / "site.toml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(OutfallError, match=message):
        Bundle.load(trained.model).verified_model(load_site(path))


def test_a_bundle_whose_outputs_have_changed_fails_its_check_vectors(trained, tmp_path):
    def shift(data):
        checks = unpack(data, Checks)
        checks.expected["prediction cod_now"] += 1
        return pack(checks)

    with pytest.raises(OutfallError, match="check vectors for prediction cod_now"):
        Bundle(altered(trained.model, CHECKS, shift)).verified_model(load_site(write_site(tmp_path / "site.toml")))


def test_a_newer_format_asks_for_an_upgrade(trained):
    with pytest.raises(OutfallError, match="upgrade Outfall"):
        Bundle(altered(trained.model, MANIFEST, lambda _: json.dumps({"format": 99})))


def test_random_damage_is_refused_or_harmless(trained, tmp_path):
    site, whole = load_site(write_site(tmp_path / "site.toml")), trained.model.read_bytes()
    random, refused = np.random.default_rng(0), 0
    for position in [*random.integers(len(whole), size=15), *range(len(whole) - 400, len(whole), 13)]:
        damaged = bytearray(whole)
        damaged[position] ^= 0xFF
        try:
            Bundle(bytes(damaged)).verified_model(site)
        except OutfallError:
            refused += 1
    assert refused > 15


def test_a_workstation_command_on_a_device_names_the_extra():
    without = "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'polars', 'rich', 'scipy', 'onnx'])); "
    script = without + "from outfall.service import loop; from outfall.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "train"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "outfall[train]" in done.stderr
    assert "Traceback" not in done.stderr


def test_fitting_in_worker_processes_gives_the_same_models(trained, tmp_path):
    more = "".join(f'[detectors.{tag}]\ninputs = ["{tag}"]\n' for tag in ("ph", "nh4"))
    outfall("train", write_site(tmp_path / "site.toml", extra=more), trained.history, "-o", tmp_path / "m.outfall")
    alone, together = Bundle.load(trained.model), Bundle.load(tmp_path / "m.outfall")
    assert set(together.model.detectors) == {"outlet", "ph", "nh4"}
    for name, file in alone.manifest.graphs.items():
        assert together.member(together.manifest.graphs[name]) == alone.member(file)
