"""Lets threadpoolctl cap the engine's threads, and keeps base models alive after a fork."""

import contextlib
import functools
import os
from collections.abc import Iterator

import threadpoolctl

from . import _mixcobra


class EngineController(threadpoolctl.LibController):
    user_api = "mixcobra"
    internal_api = "rayon"
    filename_prefixes = ("_mixcobra",)

    def get_num_threads(self) -> int:
        return _mixcobra.thread_count()

    def set_num_threads(self, num_threads: int) -> None:
        _mixcobra.set_thread_limit(num_threads)

    def get_version(self) -> str:
        return _mixcobra.VERSION


threadpoolctl.register(EngineController)

_IMPORTING_PROCESS = os.getpid()
_libraries = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def fork_safe() -> Iterator[None]:
    """GNU OpenMP, which some base models use, hangs in a forked child unless held to one thread."""
    if os.getpid() == _IMPORTING_PROCESS:
        yield
    else:
        with _libraries().limit(limits=1, user_api="openmp"):
            yield
