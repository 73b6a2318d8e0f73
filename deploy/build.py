"""Builds dist/outfall_VERSION_ARCH.deb. It only unpacks wheels, so any machine can build for any other.

/opt/outfall is a virtual environment over the system's python3, with a site-packages for each supported version.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Any

DEPLOY = Path(__file__).resolve().parent
PROJECT = DEPLOY.parent
ABOUT = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]

MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}
PYTHONS = "3.11", "3.13"  # Bookworm's and Trixie's
GLIBC_MINORS = range(17, 37)  # up to Bookworm's 2.36
UNUSED = (
    "bin",
    "cffi",  # PyNaCl needs only _cffi_backend
    "numpy/**/tests",
    "numpy/**/*.pyi",
    "numpy/distutils",
    "numpy/f2py",
    "onnxruntime/capi/libonnxruntime.so*",  # the C API: Python's extension has its own copy
    "onnxruntime/quantization",
    "onnxruntime/tools",
    "onnxruntime/transformers",
)
FILES = {
    "debian/conffiles": "DEBIAN/conffiles",
    "debian/triggers": "DEBIAN/triggers",
    "debian/site.toml": "etc/outfall/site.toml",
    "debian/pyvenv.cfg": "opt/outfall/pyvenv.cfg",
    "debian/outfall.service": "usr/lib/systemd/system/outfall.service",
    "debian/outfall-console.service": "usr/lib/systemd/system/outfall-console.service",
    "debian/outfall-notify.service": "usr/lib/systemd/system/outfall-notify.service",
    "debian/outfall.sysusers": "usr/lib/sysusers.d/outfall.conf",
    "debian/journald.conf": "usr/lib/systemd/journald.conf.d/60-outfall.conf",
    "mosquitto": "usr/share/outfall/mosquitto",
    "telegraf.conf": "usr/share/outfall/telegraf.conf",
    "../docs": "usr/share/doc/outfall",
    "../LICENSE": "usr/share/doc/outfall/copyright",
}
SCRIPTS = {"outfall": "usr/bin", **dict.fromkeys(["preinst", "postinst", "prerm", "postrm"], "DEBIAN")}

Wheel = dict[str, Any]  # an entry of pip's installation report


def build(architecture: str) -> Path:
    package = PROJECT / "dist" / f"outfall_{ABOUT['version']}_{architecture}.deb"
    package.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        wheels = [wheel for python in PYTHONS for wheel in install(root, python, MACHINES[architecture])]
        for source, target in FILES.items():
            copy(DEPLOY / source, root / target)
        (root / "opt/outfall/bin").mkdir()
        (root / "opt/outfall/bin/python").symlink_to("/usr/bin/python3")
        (root / "usr/share/outfall/sbom.cdx.json").write_text(json.dumps(bill_of_materials(wheels), indent=2))
        write_control_files(root, architecture, index_files(root))
        # A low level keeps the build quick, and the package is still well under its limit.
        subprocess.run(["dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", root, package], check=True)
    return package


def install(root: Path, python: str, machine: str) -> list[Wheel]:
    target, report = root / f"opt/outfall/lib/python{python}/site-packages", root.with_name("report.json")
    tags = [f"manylinux_2_{minor}" for minor in GLIBC_MINORS] + ["manylinux2014"]
    command = [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore", "--no-compile"),
        *("--require-hashes", "--no-deps", "--only-binary=:all:", f"--requirement={DEPLOY / 'requirements.txt'}"),
        *(f"--target={target}", f"--report={report}", f"--python-version={python}"),
        *(f"--platform={tag}_{machine}" for tag in tags),
    ]
    subprocess.run(command, check=True)
    for path in [path for pattern in UNUSED for path in target.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    copy(PROJECT / "edge_runtime/outfall", target / "outfall")
    return list(json.loads(report.read_bytes())["install"])


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def bill_of_materials(wheels: list[Wheel]) -> dict[str, Any]:
    """CycloneDX, with the hash of each wheel that went in."""
    components: dict[str, dict[str, Any]] = {}
    for wheel in wheels:
        about = wheel["metadata"]
        name, version = re.sub(r"[-_.]+", "-", about["name"]).lower(), about["version"]
        entry = {"type": "library", "name": name, "version": version, "purl": f"pkg:pypi/{name}@{version}"}
        component = components.setdefault(name, entry | {"licenses": licences(about), "hashes": []})
        digest = {"alg": "SHA-256", "content": wheel["download_info"]["archive_info"]["hashes"]["sha256"]}
        if digest not in component["hashes"]:
            component["hashes"].append(digest)
    ours = {"type": "application", "name": "outfall", "version": ABOUT["version"]}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": ours | {"licenses": [{"expression": ABOUT["license"]}]}},
        "components": [components[name] for name in sorted(components)],
    }


def licences(about: dict[str, Any]) -> list[dict[str, Any]]:
    if "license_expression" in about:
        return [{"expression": about["license_expression"]}]
    classified = [line.split(" :: ")[-1] for line in about.get("classifier", []) if line.startswith("License ::")]
    return [{"license": {"name": name}} for name in ([about["license"]] if "license" in about else classified)]


def payload(root: Path) -> Iterator[Path]:
    return (path for path in sorted(root.rglob("*")) if not path.is_symlink() and path.parent != root / "DEBIAN")


def index_files(root: Path) -> int:
    """Evens out the modes, links identical files to one copy, and writes md5sums. Returns the size in KiB."""
    first_copies: dict[bytes, Path] = {}
    lines = []
    for path in payload(root):
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        if path.is_file():
            content = path.read_bytes()
            lines.append(f"{hashlib.md5(content, usedforsecurity=False).hexdigest()}  {path.relative_to(root)}\n")
            if (first := first_copies.setdefault(hashlib.sha256(content).digest(), path)) != path:
                path.unlink()
                path.hardlink_to(first)
    (root / "DEBIAN/md5sums").write_text("".join(lines))
    return sum(path.stat().st_size // 1024 + 1 for path in first_copies.values())


def write_control_files(root: Path, architecture: str, size_kib: int) -> None:
    facts = {"VERSION": ABOUT["version"], "ARCHITECTURE": architecture, "PYTHONS": " ".join(PYTHONS), "SIZE": size_kib}
    for name, folder in {"control": "DEBIAN", **SCRIPTS}.items():
        path = root / folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(Template((DEPLOY / "debian" / name).read_text("utf-8")).safe_substitute(facts), "utf-8")
        path.chmod(0o755 if name in SCRIPTS else 0o644)


def main() -> None:
    if not shutil.which("dpkg-deb"):
        sys.exit("build: dpkg-deb is missing; install dpkg, or build on Debian, Ubuntu or WSL")
    os.umask(0o022)
    try:
        with ThreadPoolExecutor() as pool:
            for package in pool.map(build, MACHINES):
                print(f"{package.relative_to(PROJECT)}: {package.stat().st_size / 1e6:.1f} MB")
    except subprocess.CalledProcessError:
        sys.exit("build: no package was made, for the reason above")


if __name__ == "__main__":
    main()
