"""A Dask cluster as joblib's backend. Only this module needs the extra `dask`."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client
from joblib import parallel_config
from joblib._dask import DaskDistributedBackend

from outfall.errors import OutfallError

_CONNECT_S = 10


class _Backend(DaskDistributedBackend):  # type: ignore[misc]
    def effective_n_jobs(self, n_jobs: int) -> int:
        """With a cluster of one thread, joblib would quietly do the work on this machine."""
        return max(int(super().effective_n_jobs(n_jobs)), 2)


@contextmanager
def on_cluster(scheduler: str) -> Iterator[None]:
    try:
        client = Client(scheduler, timeout=_CONNECT_S)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutfallError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _CONNECT_S)
        except TimeoutError:
            raise OutfallError(f"the Dask cluster at {scheduler} has no workers; start one") from None
        with parallel_config(_Backend(client=client)):
            yield
