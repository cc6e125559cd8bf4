"""Sends blocks of rows to a Dask cluster, when that is joblib's active backend."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from joblib.parallel import get_active_backend

from ._data.arrays import batches
from ._progress import Report

T = TypeVar("T")

#: Blocks for each worker thread: enough to even out slow workers and to redo a lost one cheaply.
_BLOCKS_PER_THREAD = 4


class Cluster:
    """Sends one shared object to every worker, once the first job needs it."""

    def __init__(self, backend: Any, shared: object) -> None:
        self._client = backend.client
        self._threads = max(backend.effective_n_jobs(-1), 1)
        self._local = shared

    @functools.cached_property
    def _shared(self) -> Any:
        # With a copy on each worker, losing one loses no data.
        return self._client.scatter([self._local], broadcast=True, hash=False)[0]

    def blocks(self, rows: int) -> list[slice]:
        return batches(rows, -(-rows // (_BLOCKS_PER_THREAD * self._threads)))

    def map(
        self, function: Callable[..., T], jobs: list[tuple[Any, ...]], report: Report | None
    ) -> list[T]:
        """`function(shared, *job)` for each job, in order."""
        from distributed import as_completed

        futures = [self._client.submit(function, self._shared, *job, pure=False) for job in jobs]
        try:
            for done, future in enumerate(as_completed(futures, loop=self._client.loop), 1):  # type: ignore[no-untyped-call]
                future.result()
                if report is not None:
                    report(done / len(futures))
            return [future.result() for future in futures]
        finally:
            self._client.cancel(futures)


def active_cluster(n_jobs: int | None, shared: object) -> Cluster | None:
    backend, configured_jobs = get_active_backend()
    if not hasattr(backend, "client") or {n_jobs, configured_jobs} <= {None, 1}:
        return None
    from distributed import get_worker

    try:
        # A fit that already runs on a worker, inside a wider search, stays there.
        get_worker()
    except ValueError:
        return Cluster(backend, shared)
    return None
