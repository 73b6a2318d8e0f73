"""Limits: a warning when a breach is likely, an alarm when it is expected or measured.

A limit has three parts.

- Its quantity (permit.py) is a tag, a load or a percent removal. It is worked out from a table with a row for each
  sample and a column for each tag, which is stored as it was measured, so that editing a bound forgets nothing.
- Its statistic (statistics/) turns the samples of a window into a figure. Each can be judged from running sums, so a
  year's window costs a scan no more than a day's.
- Its stages judge: probes.py every reading under its true time, lab.py results that come late and may be corrected, and
  forecasts.py the prediction. They speak to one alarm, and none can end what another has raised.
"""

from collections.abc import Iterator

from outfall.engine.limits.forecasts import ForecastLimit
from outfall.engine.limits.lab import LabLimit
from outfall.engine.limits.permit import Permit
from outfall.engine.limits.probes import ProbeLimit
from outfall.engine.model import Model
from outfall.engine.stage import Stage
from outfall.site import Site

__all__ = ["LabLimit", "ProbeLimit", "limit_stages"]


def limit_stages(site: Site, _: Model) -> Iterator[Stage]:
    for name in site.limits:
        permit = Permit(site, name)
        yield LabLimit(permit) if site.is_lab(permit.tag) else ProbeLimit(permit)
        if permit.is_predicted:
            yield ForecastLimit(permit)
