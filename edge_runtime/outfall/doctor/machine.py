"""The computer that the doctor runs on: its processor, clock and disk."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from outfall.doctor import CheckResult
from outfall.site import Site
from outfall.times import DAY, format_time, parse_time

_RELEASED = parse_time("2026-01-01")
_LEAST_FREE_MB = 50
_TIME_ERROR = 5  # from adjtimex(2): the clock is not synchronised
_SYSFS = Path("/sys")
# The firmware is `soc:firmware` up to the Pi 4, and `soc@107c000000:firmware` on the Pi 5. Some kernels have only the
# low-voltage alarm.
_THROTTLING_FLAGS = "bus/platform/devices/*firmware/get_throttled", "class/hwmon/*/in0_lcrit_alarm"
_MOUNTS = Path("/proc/mounts")


def check_cpu() -> CheckResult:
    """onnxruntime is tried in a process of its own, because on the wrong processor it crashes."""
    cpu = f"{platform.machine()}, {os.cpu_count()} cores"
    if sys.maxsize < 2**32:
        return CheckResult("FAIL", "cpu", f"{cpu}: onnxruntime needs a 64-bit system; install the 64-bit OS")
    script = "import onnxruntime; print(onnxruntime.__version__)"
    command = [sys.executable, "-I", "-X", "utf8", "-c", script]
    probe = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if probe.returncode:
        why = (probe.stderr.strip().splitlines() or [f"exit status {probe.returncode}"])[-1]
        return CheckResult("FAIL", "cpu", f"{cpu}: onnxruntime does not load ({why}); install Outfall again")
    if _was_throttled():
        return CheckResult(
            "warn", "cpu", f"{cpu}: it was throttled since it started; check the power supply and cooling"
        )
    return CheckResult("ok", "cpu", f"{cpu}, onnxruntime {probe.stdout.strip()}")


def _was_throttled() -> bool:
    return any(int(flags.read_bytes(), 16) for pattern in _THROTTLING_FLAGS for flags in _SYSFS.glob(pattern))


def check_clock(now: int, trained_until: int | None) -> CheckResult:
    shown = format_time(now - now % 1000)
    if now < max(_RELEASED, (trained_until or 0) - DAY):
        return CheckResult("FAIL", "clock", f"{shown} is before this Outfall or its model was made; set the clock")
    if sys.platform == "linux" and ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _TIME_ERROR:
        return CheckResult("warn", "clock", f"{shown}, but no time server keeps it; see `timedatectl`")
    return CheckResult("ok", "clock", shown)


def check_disk(site: Site, state: Path | None) -> CheckResult:
    if state is None:
        return CheckResult("note", "disk", "not checked; give the service's folder as --state")
    folder = next(path for path in (state.resolve(), *state.resolve().parents) if path.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return CheckResult(
            "FAIL", "disk", f"{folder} is not a folder that this user can write; run as the service's user"
        )
    free_mb = shutil.disk_usage(folder).free >> 20
    used_mb = sum(file.stat().st_size for file in state.glob("*.db")) >> 20
    room = f"{free_mb} MB free in {folder}"
    if free_mb < _LEAST_FREE_MB:
        return CheckResult("FAIL", "disk", f"only {room}; make room")
    if free_mb + used_mb < site.device.journal_mb:
        return CheckResult("warn", "disk", f"{room}, but device.journal_mb is {site.device.journal_mb}; lower it")
    if _file_system(folder) in ("tmpfs", "ramfs", "overlay"):
        return CheckResult("warn", "disk", f"{room}, which is in memory or an overlay; a restart may lose it")
    return CheckResult("ok", "disk", room)


def _file_system(folder: Path) -> str | None:
    lines = _MOUNTS.read_text("utf-8", errors="replace").splitlines() if _MOUNTS.exists() else []
    kinds = {Path(words[1]): words[2] for words in map(str.split, lines)}
    return next((kinds[path] for path in (folder, *folder.parents) if path in kinds), None)
