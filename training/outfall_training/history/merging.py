"""One tag's readings from several sheets, as one series."""

from itertools import combinations

import numpy as np
import polars as pl

from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError
from outfall_training.history.channel import Readings
from outfall_training.history.record import Kind
from outfall_training.tables import fold


def check_same_quantity(parts: list[Readings]) -> None:
    """Sheets may follow one another, or repeat one another. Two that tell of one period differently are two things."""
    for first, second in combinations(parts, 2):
        if _differ(first, second):
            sheets = [part.channel.sheet for part in (first, second)]
            if sheets[0].path == sheets[1].path and sheets[0].name == sheets[1].name:
                mend = "put each table on a sheet of its own"
            elif first.channel.point != second.channel.point and first.channel.points and second.channel.points:
                mend = f'set point = "{first.channel.point}" or point = "{second.channel.point}"'
            else:
                names = [sheet.name if sheets[0].name != sheets[1].name else "" for sheet in sheets]
                options = (f'sheet = "{name or sheet.path.name}"' for name, sheet in zip(names, sheets, strict=True))
                mend = "set " + " or ".join(options)
            raise OutfallError(f"{first.channel} and {second.channel} differ over the same period; {mend}")


def _differ(first: Readings, second: Readings) -> bool:
    one, other = first.channel, second.channel
    if not (len(first.times) and len(second.times)):
        return False
    points = {fold(channel.point) for channel in (one, other) if channel.rows is not None and channel.points}
    if len(points) > 1:
        return True
    start, end = max(first.times[0], second.times[0]), min(first.times[-1], second.times[-1])
    if start > end:
        return False
    (times_a, a), (times_b, b) = (_good_between(part, start, end) for part in (first, second))
    _, in_a, in_b = np.intersect1d(times_a, times_b, return_indices=True)
    conflicts = int((~np.isclose(a[in_a], b[in_b], rtol=0.005)).sum())
    if len(in_a) > 2 * conflicts:
        return False  # they agree wherever both speak, but for revisions
    if conflicts >= 3 or conflicts == len(first.times) == len(second.times):
        return True
    if 2 * len(a) < len(first.times) and 2 * len(b) < len(second.times):
        return False  # one follows the other
    if one.sheet.path == other.sheet.path or not one.sheet.is_like(other.sheet):
        return True
    if min(len(a), len(b)) < 5:
        return False  # a few additions or corrections
    (low_a, high_a), (low_b, high_b) = np.quantile(a, [0.25, 0.75]), np.quantile(b, [0.25, 0.75])
    return bool(low_a > high_b or low_b > high_a)


def _good_between(part: Readings, start: int, end: int) -> tuple[Ints, Floats]:
    inside = (part.times >= start) & (part.times <= end) & ~np.isnan(part.values)
    return part.times[inside], part.values[inside]


def merge(parts: list[Readings], is_lab: bool) -> tuple[Ints, Floats, Ints]:
    """Times, values and kinds. A repeat, or a reading that a later one corrects, has that as its kind."""
    times = np.concatenate([part.times for part in parts])
    values, kinds = np.concatenate([part.values for part in parts]), np.concatenate([part.kinds for part in parts])
    if (np.diff(times) > 0).all():
        return times, values, kinds
    order = np.argsort(times, kind="stable")
    times, values, kinds = times[order], values[order], kinds[order]
    # A sensor may say two things within one stamp, but a lab's second result is a correction.
    age = np.arange(len(times)) if is_lab else np.repeat(np.arange(len(parts)), [len(p.times) for p in parts])[order]
    same = np.diff(times) == 0
    shared = np.flatnonzero((np.append(same, False) | np.append(False, same)) & (kinds < Kind.OTHER_UNIT))
    table = pl.DataFrame({"time": times[shared], "value": values[shared], "age": age[shared]})
    standing = pl.when(pl.col("value").is_nan()).then(-1).otherwise("age")
    repeated, corrected = table.select(
        repeated=~pl.struct("time", "value").is_last_distinct(), corrected=standing < standing.max().over("time")
    )
    kinds[shared[corrected.to_numpy()]] = Kind.CORRECTED
    kinds[shared[repeated.to_numpy()]] = Kind.REPEATED
    return times, values, kinds
