"""The CPU time of reading a history, against that of polars reading the same file with no checks or times."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from outfall.site import Site, Tag
from outfall.times import MINUTE, Duration
from outfall_training.history import read_history


def wide(rows, tags):
    times = pl.Series(1_600_000_000_000 + MINUTE * np.arange(rows)).cast(pl.Datetime("ms"))
    values = np.random.default_rng(0).normal(50, 10, (tags, rows)).round(3)
    return pl.DataFrame({"Time": times.dt.strftime("%Y-%m-%d %H:%M:%S")} | {f"t{n}": v for n, v in enumerate(values)})


def long(rows, tags):
    return wide(rows // tags, tags).unpivot(index="Time", variable_name="Tag")


def cpu_seconds(action, *arguments):
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def main():
    for layout, rows, tags in (wide, 500_000, 24), (wide, 500_000, 4), (wide, 5_000_000, 4), (long, 5_000_000, 24):
        site = Site("works", Duration(MINUTE), {f"t{n}": Tag() for n in range(tags)}, "Europe/Berlin")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "history.csv"
            layout(rows, tags).write_csv(path)
            bare, ours = cpu_seconds(pl.read_csv, path), cpu_seconds(read_history, site, [path])
        print(f"{layout.__name__}, {rows:,} rows, {tags} tags: {ours:.1f} s, {ours / bare:.1f}× polars alone")


if __name__ == "__main__":
    main()
