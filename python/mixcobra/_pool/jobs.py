"""Runs the base models' fits: where `n_jobs` says, or on as many threads as the crate uses."""

import contextlib
import warnings
from collections.abc import Callable, Sequence

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import get_cached_controller

from .. import _mixcobra


def run_jobs[T](
    jobs: Sequence[Callable[[], T]],
    n_jobs: int | None,
    thread_safe: bool,
    report: Callable[[float], None] | None,
) -> list[T]:
    """The jobs' results, in order. `report` gets the finished share."""
    results = []
    with contextlib.ExitStack() as stack:
        if thread_safe and effective_n_jobs(n_jobs) == 1:
            cores = _mixcobra.thread_count()
            threads = min(cores, len(jobs))
            # BLAS has one limit for the whole process, and its last bits depend on that limit.
            stack.enter_context(get_cached_controller().select(user_api="blas").limit(limits=1))
            # scikit-learn's jobs each swap the warning filters, and may restore them out of order.
            stack.enter_context(warnings.catch_warnings())
            parallel = Parallel(threads, backend="threading", return_as="generator")
            calls = [delayed(_with_openmp_threads)(job, cores // threads) for job in jobs]
        else:
            streams = getattr(get_active_backend()[0], "supports_return_generator", False)
            form = "generator" if streams else "list"
            parallel = Parallel(n_jobs, prefer="threads", return_as=form)
            calls = [delayed(job)() for job in jobs]
        for result in parallel(calls):
            results.append(result)
            if report is not None:
                report(len(results) / len(jobs))
    return results


def _with_openmp_threads[T](job: Callable[[], T], threads: int) -> T:
    with get_cached_controller().select(user_api="openmp").limit(limits=threads):
        return job()
