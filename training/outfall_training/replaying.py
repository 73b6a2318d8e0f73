"""Sending a history to a rehearsing service, as fast as it can take it."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from math import isnan

import numpy as np

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.requests import ReplaySteps
from outfall.site import Site
from outfall_training.history import History
from outfall_training.scans import extent, scan_of

_REQUESTS_A_SECOND = 10
_MOST_READINGS = 20_000  # in one request, unless one step alone has more
_MOST_STEPS, _MOST_SCANS = 200, 10_000
_WAIT_FOR_SERVICE_S = 20


def replay(
    site: Site,
    history: History,
    steps_a_second: float,
    progress: Callable[[int, int], object],
    steps: range | None = None,
) -> None:
    """Each request waits for its reply, so nothing piles up in the broker to be dropped."""
    steps = steps or extent(site, history)
    first, last = steps[0], steps[-1]
    size = int(np.clip(steps_a_second / _REQUESTS_A_SECOND, 1, _MOST_STEPS))
    with Session(site, replay=True) as session:
        _wait_for_service(session)
        started = time.monotonic()
        for request in _requests(site, history, first, last, size):
            session.request(request, timeout=60)
            done = request.first + request.steps - first
            progress(done, last - first + 1)
            time.sleep(max(started + done / steps_a_second - time.monotonic(), 0))


def _wait_for_service(session: Session) -> None:
    deadline = time.monotonic() + _WAIT_FOR_SERVICE_S
    while not ((status := session.status(1)) and status.state == "online"):
        if time.monotonic() > deadline:
            raise OutfallError("no rehearsal is listening; start `outfall run SITE --replay --model MODEL --state DIR`")
        time.sleep(0.1)


def _requests(site: Site, history: History, first: int, last: int, size: int) -> Iterator[ReplaySteps]:
    sensors = {name: series for name, series in history.readings.items() if site.tags[name].is_sensor}
    labs, scan = history.lab_results(site), scan_of(site, history)
    labs_sent = bisect_right(labs, (first - 1) * site.step, key=lambda result: result.known)
    while first <= last:
        steps = min(size, last - first + 1, max(_MOST_SCANS * scan // site.step, 1))
        while True:
            span = (first - 1) * site.step, (first + steps - 1) * site.step
            rows = {name: slice(*series.times.searchsorted(span, "right")) for name, series in sensors.items()}
            if steps == 1 or sum(cut.stop - cut.start for cut in rows.values()) <= _MOST_READINGS:
                break
            steps //= 2
        labs_known = bisect_right(labs, span[1], key=lambda result: result.known)
        request = ReplaySteps(first, steps, {}, labs[labs_sent:labs_known], scan)
        for name, cut in rows.items():
            times, values, censored = sensors[name].times[cut], sensors[name].values[cut], sensors[name].censored
            request.readings[name] = [
                (at, None if isnan(one) else one) for at, one in zip(times.tolist(), values.tolist(), strict=True)
            ]
            if censored is not None:
                request.at_least[name] = times[censored[cut] > 0].tolist()
        yield request
        first, labs_sent = first + steps, labs_known
