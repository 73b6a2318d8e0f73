"""Short forms of the long runs in benchmarks/."""

from benchmarks import chaos, month


def test_kills_and_outages_lose_no_alert_and_change_no_id(tmp_path, mosquitto):
    found = chaos.run(tmp_path, kills=12, outages=3, seed=1)
    assert found["changes"] > 10
    assert [found[fault] for fault in ("lost", "altered", "out of order", "ids changed")] == [0, 0, 0, 0]


def test_memory_is_flat_and_a_day_writes_under_50_mb(tmp_path, mosquitto):
    found = month.run(tmp_path, days=3)
    assert found["days"][2]["rss_mb"] - found["days"][1]["rss_mb"] < 1.5
    assert 1 < max(day["written_mb"] for day in found["days"]) < 50
    assert found["alert_changes"] >= 6
