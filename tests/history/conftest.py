import pytest
import xlsxwriter
from msgspec import convert

from outfall.encoding import decode_custom
from outfall.site import Site
from outfall.times import format_time
from outfall_training.history import read_history


@pytest.fixture
def save(tmp_path):
    """Text becomes a CSV file, and a dictionary of sheets a workbook."""

    def save(content, name="export.csv"):
        path = tmp_path / name
        if isinstance(content, dict):
            path = path.with_suffix(".xlsx")
            with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
                for title, rows in content.items():
                    sheet = book.add_worksheet(title)
                    for number, row in enumerate(rows):
                        sheet.write_row(number, 0, row)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    """The history in some files, for a site that has the tag `nh4` unless it is given others."""

    def read(*contents, tags=None, until=None, needs=None, **settings):
        raw = {"name": "works", "step": "1h", "tags": tags or {"nh4": {"column": "NH4"}}, **settings}
        paths = [save(content, f"export{number}.csv") for number, content in enumerate(contents, 1)]
        return read_history(convert(raw, Site, dec_hook=decode_custom), paths, until=until, needs=needs)

    return read


@pytest.fixture
def pairs():
    """A tag's readings, with each time to the minute and None for a bad value."""

    def pairs(history, tag="nh4"):
        series = history.readings[tag]
        times = [format_time(time).removesuffix("Z").removesuffix(":00") for time in series.times.tolist()]
        return [(time, value if value == value else None) for time, value in zip(times, series.values, strict=True)]

    return pairs
