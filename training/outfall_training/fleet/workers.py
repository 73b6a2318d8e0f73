"""Training a fleet through joblib: on this machine's cores, or on a Dask cluster."""

import copyreg
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar

from joblib import Parallel, delayed

from outfall.bundle import Bundle
from outfall.errors import OutfallError
from outfall_training.terminal import console

T = TypeVar("T")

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
    jobs = (delayed(_labelled)(file, _attempt(partial(prepare, file))) for file in site_files)
    with _backend(arguments.scheduler):
        for file, outcome in Parallel(arguments.jobs, batch_size=1, return_as="generator", max_nbytes=None)(jobs):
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


def _backend(scheduler: str | None) -> AbstractContextManager[None]:
    if scheduler is None:
        return nullcontext()
    try:
        from outfall_training.fleet.cluster import on_cluster
    except ModuleNotFoundError:
        raise OutfallError('--scheduler needs Dask; run pip install ".[dask]" in Outfall\'s folder') from None
    return on_cluster(scheduler)
