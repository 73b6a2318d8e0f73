"""The doctor on a stand-in for a Pi's /sys."""

import pytest

from outfall.doctor import machine


@pytest.mark.parametrize(
    ("name", "content", "verdict"),
    [
        ("bus/platform/devices/soc:firmware/get_throttled", "50005\n", "warn"),
        ("bus/platform/devices/soc@107c000000:firmware/get_throttled", "e0000\n", "warn"),
        ("bus/platform/devices/soc@107c000000:firmware/get_throttled", "0\n", "ok"),
        ("class/hwmon/hwmon3/in0_lcrit_alarm", "1\n", "warn"),
    ],
)
def test_throttling_is_seen_on_every_pi(tmp_path, monkeypatch, name, content, verdict):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_SYSFS", tmp_path)
    assert machine.check_cpu().verdict == verdict
