import pytest

from outfall.errors import OutfallError
from outfall.protocol.topics import Topics
from outfall.site import load_site
from outfall.times import Duration, format_time, parse_time

HEAD = 'name = "works"\nstep = "1min"\n'
TAG = "[tags.ph]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + TAG + 'topik = "a"', "tags.ph: unknown key 'topik'; did you mean 'topic'?"),
        (HEAD + TAG + '[detector.d]\ninputs = ["ph"]', "did you mean 'detectors'?"),
        (HEAD + TAG + '[detectors.d]\ninputs = ["PH"]', "detectors.d.inputs: there is no tag 'PH'; did you mean 'ph'?"),
        (HEAD + TAG + '[detectors.d]\ninputs = ["ph", "ph"]', "listed twice"),
        (HEAD + TAG + '[detectors.d]\ninputs = ["ph"]\nmethod = "best"', '"classic"'),
        (HEAD + TAG + "[predictions.p]\ninputs = []", "predictions.p: target is missing"),
        (HEAD + TAG + "stale_after = 10", "tags.ph.stale_after: 10 is not a duration"),
        (HEAD + TAG + '[limits.l]\nof = "cod"\nmax = 1', "no prediction or tag 'cod'"),
        (HEAD + 'timezone = "Europe/Berln"\n' + TAG, "did you mean 'Europe/Berlin'?"),
        (HEAD + TAG + '[broker]\nurl = "localhost"', "mqtt://host:1883"),
        (HEAD + TAG + '[broker]\nurl = "mqtt://me:secret@localhost"', "must not hold a login"),
        (HEAD.replace("1min", "2d") + TAG, "from 100ms to 1d"),
        (HEAD + "[tags.ph", "not valid TOML"),
        ("", "name is missing"),
    ],
)
def test_a_fault_is_named_with_its_place_and_its_cure(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(OutfallError, match=r"site\.toml") as refusal:
        load_site(tmp_path / "site.toml")
    assert message in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_a_file_saved_on_windows_loads_and_its_paths_are_beside_it(tmp_path):
    text = HEAD + TAG + '[broker]\nusername = "pi"\npassword_file = "password"'
    (tmp_path / "site.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_site(tmp_path / "site.toml").broker.password_file == str(tmp_path / "password")


@pytest.mark.parametrize(
    ("text", "milliseconds"), [("200ms", 200), ("1.5 H", 5_400_000), ("0s", 0), ("1d", 86_400_000)]
)
def test_durations(text, milliseconds):
    assert Duration.parse(text) == milliseconds == Duration.parse(str(Duration(milliseconds)))


def test_times_are_written_in_utc():
    assert format_time(parse_time("2026-07-01T02:00:00.250+02:00")) == "2026-07-01T00:00:00.250Z"


def test_a_name_stays_one_topic_level():
    assert Topics("a/b").of("alerts", "sensor", "NH4+ #2") == "outfall/a%2Fb/alerts/sensor/NH4%2B %232"
