"""A progress bar that stays away from short jobs, logs and pipes."""

import sys
import time
from collections.abc import Callable
from typing import Any, Self

#: Is told the finished share of a job, from 0 to 1.
Report = Callable[[float], None]

_DELAY_SECONDS = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


class Progress:
    """A `Report` that shows a bar once its job has run for two seconds."""

    def __init__(self, description: str, enabled: bool = True) -> None:
        self._description = description
        self._enabled = enabled
        self._start = time.time()
        self._bar: Any = None

    def __call__(self, share: float) -> None:
        if not self._enabled or time.time() - self._start < _DELAY_SECONDS:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            # With disable=None, tqdm stays silent off a terminal.
            disable = False if "ipykernel" in sys.modules else None
            self._bar = tqdm(
                total=1.0,
                desc=self._description,
                bar_format=_FORMAT,
                disable=disable,
                leave=False,
                smoothing=0,
                miniters=0,
            )
            # The estimate must count the time before the bar appeared.
            self._bar.start_t = self._start
        self._bar.update(share - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def portion(report: Report | None, part: slice, length: int) -> Report | None:
    """The report of the step that covers `part` of a job of `length` units."""
    if report is None:
        return None
    report(part.start / length)
    return lambda share: report((part.start + share * (part.stop - part.start)) / length)
