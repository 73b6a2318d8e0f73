"""Training a fleet: on this machine's cores through joblib, or on a Dask cluster."""

import copyreg
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, delayed, parallel_config

from outfall.errors import OutfallError
from outfall.models.bundle import Bundle
from outfall_training.terminal import console

T = TypeVar("T")

_CONNECT_S = 10  # ample on a plant's network, and short enough to wait for at a terminal

copyreg.pickle(Bundle, lambda bundle: (Bundle, (bundle.data,)))  # it comes back from a worker as its bytes


def add_worker_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=-1, help="for a fleet: sites at once (default: one a core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="for a fleet: train on this Dask cluster")


def fan_out(
    arguments: Namespace, site_files: Iterable[Path], prepare: Callable[[Path], Callable[[], T]]
) -> Iterator[tuple[Path, T]]:
    """`prepare` runs here, and the job that it returns carries its data, so a worker needs neither files nor broker.

    Every site gets its turn. Those that failed are raised together at the end.
    """
    if arguments.jobs == 0:
        raise OutfallError("--jobs must be at least 1")
    failed = []
    jobs = (partial(_labelled, file, _attempt(partial(prepare, file))) for file in site_files)
    if arguments.scheduler is None:
        workers = Parallel(arguments.jobs, batch_size=1, return_as="generator", max_nbytes=None)
        outcomes = workers(delayed(job)() for job in jobs)
    else:
        outcomes = _on_cluster(arguments.scheduler, jobs)
    for file, outcome in outcomes:
        if isinstance(outcome, OutfallError):
            console.print(f"{file.stem}: {outcome}", style="red")
            failed.append(file.stem)
        else:
            yield file, outcome
    if failed:
        raise OutfallError(f"these sites failed, for the reasons above: {', '.join(failed)}")


def _labelled(file: Path, job: Callable[[], T] | OutfallError) -> tuple[Path, T | OutfallError]:
    return file, job if isinstance(job, OutfallError) else _attempt(job)


def _attempt(action: Callable[[], T]) -> T | OutfallError:
    try:
        return action()
    except (OutfallError, OSError) as error:
        return OutfallError(str(error))


def _on_cluster(scheduler: str, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Only a few jobs wait for a worker at a time, since each holds a site's whole history."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise OutfallError('--scheduler needs Dask; run pip install ".[dask]" in Outfall\'s folder') from None
    try:
        client: Any = Client(scheduler, timeout=_CONNECT_S)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutfallError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _CONNECT_S)
        except TimeoutError:
            raise OutfallError(f"the Dask cluster at {scheduler} has no workers; start one") from None
        running: deque[Any] = deque()
        for job in jobs:
            running.append(client.submit(_in_one_process, client.scatter(job, hash=False), pure=False))
            if len(running) > 2 * sum(client.nthreads().values()):
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _in_one_process(job: Callable[[], T]) -> T:
    with parallel_config("sequential"):  # the cluster has already given every core a site
        return job()
