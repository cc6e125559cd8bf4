"""Keeps base models that use OpenMP from hanging in a forked process.

GNU OpenMP keeps a team of workers for each thread that has called it. The thread that forked still
has its team in the child, but not the workers, and waits for them for ever. Any other thread
starts a team of its own. A thread limit alone is not enough, since LightGBM ignores it.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl
from sklearn import config_context, get_config

_IMPORTING_PROCESS = os.getpid()


def fork_safe[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """In a forked child, moves calls from the thread that forked, now the main one, to another."""

    @functools.wraps(function)
    def safe(*args: P.args, **kwargs: P.kwargs) -> T:
        process = os.getpid()
        if process == _IMPORTING_PROCESS or threading.current_thread() != threading.main_thread():
            return function(*args, **kwargs)
        config = get_config()

        def call() -> T:
            with config_context(**config):
                return function(*args, **kwargs)

        return _executor(process).submit(call).result()

    return safe


@functools.cache
def _executor(process: int) -> ThreadPoolExecutor:
    # Forked workers share the cores, so each asks for one OpenMP thread.
    return ThreadPoolExecutor(
        1, f"mixcobra-{process}", threadpoolctl.threadpool_limits, (1, "openmp")
    )
