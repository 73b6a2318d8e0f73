from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from outfall.times import MINUTE
from outfall_training.report.charts import thin_dots, thin_line
from outfall_training.report.page import write_report
from outfall_training.report.parts import Chart, Note, Section, Table, Trace, format_cell

MARKUP = "_</svg><script>$\\x$ & 氨氮</script>"
TIMES = 1_767_225_600_000 + MINUTE * np.arange(5)


class Page(HTMLParser):
    def __init__(self, folder, *parts, title="Report"):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        write_report(folder / "report.html", title, [Section(title, list(parts))])
        self.html = (folder / "report.html").read_text("utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    ones = np.ones(5)
    chart = Chart(MARKUP, [Trace(MARKUP, TIMES, ones)], None, MARKUP, {MARKUP: 2}, {MARKUP: [(TIMES[1], TIMES[2])]})
    page = Page(tmp_path, Note(MARKUP), Table(MARKUP, [MARKUP], [[MARKUP]]), chart, title=MARKUP)
    assert "script" not in page.tags
    assert page.texts.count(MARKUP) == 3 + 1 + 3 + 5
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_time_axes_are_in_the_sites_zone(tmp_path):
    chart = Chart("Flow", [Trace("flow", TIMES, np.ones(5))])
    write_report(tmp_path / "report.html", "Works", [Section("Flow", [chart])], ZoneInfo("Asia/Kolkata"))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Asia/Kolkata" in page and "05:32" in page


def test_warnings_are_summed_up_on_top(tmp_path):
    page = Page(tmp_path, Note("All is well."), Note("No better than no model.", warning=True))
    top = page.html.partition("<section")[0]
    assert "No better than no model." in top
    assert "All is well." not in top


def test_the_verdict_comes_first_and_the_learners_last_after_the_terms_that_were_used(tmp_path):
    learners = Table("Accuracy", ["Model", "RMSE"], [["The classic stack", 1]], is_appendix=True)
    page = Page(tmp_path, learners, Note("Some detail."), Note("It works.", verdict=True)).html
    order = [
        page.index(text) for text in ("It works.", "Some detail.", "root of the mean squared", "The classic stack")
    ]
    assert order == sorted(order) and page.count("It works.") == 1 and "High RBF level" not in page


@pytest.mark.filterwarnings("error")
def test_odd_charts_still_draw(tmp_path):
    nothing, odd = np.full(5, np.nan), np.array([1, np.inf, np.nan, -np.inf, 2])
    styles = "line", "dots", "bars"
    charts = [
        Chart("no traces", [Trace("empty", TIMES[:0], odd[:0])]),
        Chart("no numbers", [Trace(style, TIMES, nothing, style, nothing, nothing) for style in styles]),
        Chart("one point", [Trace(style, TIMES[:1], odd[:1], style) for style in styles]),
        Chart("unsorted", [Trace(style, odd, odd[::-1], style, odd, odd) for style in styles], "x"),
        Chart("names", [Trace("a", ["ridge", "svr"], odd[:2], "bars"), Trace("b", ["svr"], odd[:1], "bars")]),
    ]
    page = Page(tmp_path, *charts, Table("no rows", ["a"], []))
    assert page.tags.count("svg") == len(charts)
    assert page.texts.count("svr") == 1


def test_a_million_points_make_a_small_page(tmp_path):
    times, y = TIMES[0] + MINUTE * np.arange(10**6), np.random.default_rng(0).normal(size=10**6)
    traces = [Trace("line", times, y, "line", y - 1, y + 1), Trace("dots", times, y, "dots")]
    spans = {"events": list(zip(times[::50].tolist(), times[1::50].tolist(), strict=True))}
    assert len(Page(tmp_path, Chart("long", traces, spans=spans)).html) < 400_000


@pytest.mark.parametrize("thin", [thin_line, thin_dots])
def test_thinning_keeps_lone_peaks(thin):
    y = np.random.default_rng(1).normal(size=200_000)
    peaks = np.arange(1234, 200_000, 9_999)
    y[peaks] = 30 * (-1) ** np.arange(len(peaks))
    kept = thin(np.arange(200_000.0), y)
    assert set(peaks) <= set(kept)
    assert len(kept) < 6000


def test_thinning_keeps_a_gap():
    y = np.ones(100_000)
    y[40_000:41_000] = np.nan
    assert np.isnan(y[thin_line(np.arange(100_000.0), y)]).any()


def test_numbers_are_short():
    values = [0.82049, 0.5, 12.0, 123456.7, np.float32(2.5), np.int64(3), 1e-7, None, np.nan]
    assert " ".join(map(format_cell, values)) == "0.820 0.500 12 123,457 2.50 3 1.00e-07 \N{EN DASH} \N{EN DASH}"
