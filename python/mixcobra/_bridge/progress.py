"""A progress bar that is hidden for short jobs, and in logs and pipes."""

import sys
import time
from typing import Any, Self

_DELAY_SECONDS = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


class Progress:
    """A callback that takes the finished share of the work. The bar appears after two seconds."""

    def __init__(self, work: str, enabled: bool = True) -> None:
        self._work, self._enabled, self._start = work, enabled, time.monotonic()
        self._bar: Any = None

    def __call__(self, share: float, work: str = "") -> None:
        if not self._enabled or sys.stderr is None:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=1.0,
                desc=work or self._work,
                bar_format=_FORMAT,
                delay=max(self._start + _DELAY_SECONDS - time.monotonic(), 0),
                # With None, tqdm stays silent off a terminal.
                disable=False if "ipykernel" in sys.modules else None,
                leave=False,
                miniters=0,
            )
        if not self._bar.disable:
            self._bar.set_description_str(work or self._work, refresh=False)
            self._bar.update(share - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
