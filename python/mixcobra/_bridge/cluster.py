"""Sends blocks of rows to a Dask cluster, when that is joblib's active backend."""

import functools
import itertools
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from joblib.parallel import get_active_backend

from .._data.arrays import Floats, batches
from .plugins import Plugins
from .progress import Progress

#: Blocks for each worker thread: enough to even out slow workers and to redo a lost one cheaply.
_BLOCKS_PER_THREAD = 4
#: How often the data is sent before a cluster that keeps losing it is given up.
_ATTEMPTS = 4


@dataclass
class Serialised:
    """A serialised `Model` or `Objective`, which each worker deserialises once."""

    kind: Callable[[bytes, Plugins], Any]
    contents: bytes
    plugins: Plugins

    @functools.cached_property
    def unpacked(self) -> Any:
        return self.kind(self.contents, self.plugins)

    def __reduce__(self) -> tuple[Any, ...]:
        return Serialised, (self.kind, self.contents, self.plugins)


class Workers:
    """The workers that hold one model or objective."""

    def __init__(self, backend: Any, serialised: Serialised, progress: Progress) -> None:
        self._client, self._threads = backend.client, max(backend.effective_n_jobs(-1), 1)
        self._serialised, self._progress = serialised, progress
        self._sent: Any = None

    def blocks(self, rows: int) -> list[slice]:
        return batches(rows, -(-rows // (_BLOCKS_PER_THREAD * self._threads)))

    def run(self, tasks: list[bytes]) -> list[Floats]:
        return self.call("work", [(task,) for task in tasks])

    def call(self, method: str, jobs: list[tuple[Any, ...]]) -> list[Floats]:
        """The held object's `method(*job)` for each job, in order."""
        done: dict[int, Floats] = {}
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._attempt(method, jobs, done)
                break
            # A worker died during the transfer, or while it held the only copy.
            except CancelledError, _Undelivered:
                self._sent = None
                if not attempts_left:
                    raise
        return [done[number] for number in range(len(jobs))]

    def _attempt(self, method: str, jobs: list[tuple[Any, ...]], done: dict[int, Floats]) -> None:
        from distributed import as_completed

        if self._sent is None:
            try:
                # Workers copy it from each other. A broadcast would hang on a dead worker.
                (self._sent,) = self._client.scatter([self._serialised], hash=False)
            except (OSError, KeyError) as error:
                raise _Undelivered(f"cannot send the rows to the workers: {error}") from error
        # Round-robin: by default the scheduler runs every block on the worker that has the data.
        places = itertools.cycle([*self._client.nthreads()] or [[]])
        submit = functools.partial(self._client.submit, pure=False, allow_other_workers=True)
        numbers = {
            submit(_call, self._sent, method, *job, workers=next(places)): number
            for number, job in enumerate(jobs)
            if number not in done
        }
        try:
            for future in as_completed(numbers, loop=self._client.loop):  # type: ignore[no-untyped-call]
                done[numbers[future]] = future.result()
                self._progress(len(done) / len(jobs))
        finally:
            self._client.cancel(list(numbers))


class _Undelivered(ConnectionError):
    pass


def _call(serialised: Serialised, method: str, *arguments: Any) -> Any:
    return getattr(serialised.unpacked, method)(*arguments)


def dask_backend(n_jobs: int | None) -> Any:
    """joblib's backend, if it is Dask's and jobs were asked for; else None."""
    if "distributed" not in sys.modules:
        return None
    backend, configured_jobs = get_active_backend()
    if not hasattr(backend, "client") or {n_jobs, configured_jobs} <= {None, 1}:
        return None
    from distributed import get_worker

    try:
        # A fit that already runs on a worker, as in a distributed GridSearchCV, stays local.
        get_worker()
    except ValueError:
        return backend
    return None
