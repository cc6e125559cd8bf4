"""Lets threadpoolctl cap the crate's threads."""

import threadpoolctl

from .. import _mixcobra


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
