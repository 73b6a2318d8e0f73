"""Files to a history."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from outfall.errors import OutfallError
from outfall.site import Site
from outfall_training.history.record import Episode, History, Series


def read_history(
    site: Site, paths: Sequence[Path], *, until: int | None = None, needs: Iterable[str] | None = None
) -> History:
    frames = [pl.read_csv(path, infer_schema=False) for path in paths]
    rows = pl.concat(
        [f.with_columns(f[:, 0].str.to_datetime(time_zone="UTC").dt.epoch("ms").alias("@")) for f in frames],
        how="diagonal",
    ).sort("@")
    if until is not None:
        rows = rows.filter(pl.col("@") <= until)
    readings, labels, needed = {}, {}, set(site.tags if needs is None else needs)
    for name, tag in site.tags.items():
        column = tag.column if tag.column in rows.columns else name
        if column in rows.columns:
            kept = rows.drop_nulls(column)
            values = kept[column].cast(pl.Float64, strict=False).to_numpy()
            readings[name] = Series(kept["@"].to_numpy(), np.where(np.isin(values, tag.missing), np.nan, values))
        elif name in needed:
            raise OutfallError(f"there is no column {tag.column or name!r}")
        else:
            readings[name] = Series(np.empty(0, np.int64), np.empty(0))
    for name, detector in site.detectors.items():
        if detector.labels and detector.labels in rows.columns:
            on = rows[detector.labels].str.to_lowercase().is_in(["1", "1.0", "true"]).fill_null(False).to_numpy()
            edges, times = np.flatnonzero(np.diff(on, prepend=False, append=False)), rows["@"].to_numpy()
            labels[name] = [Episode(int(times[a]), int(times[b - 1])) for a, b in edges.reshape(-1, 2)]
    return History(readings, labels)
