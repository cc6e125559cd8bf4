"""Which models a display names, and which it folds together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.arrays import Indices

PROCESS = "Gaussian process"
#: A figure of the usual size has room to name this many models.
MOST_MODELS = 10


def has_process(stack: Any) -> bool:
    """Whether a local stack, fitted or stored, has the inputs that a Gaussian process needs."""
    return stack._engine().columns is not None


def fold(order: Indices, used: NDArray[np.bool_], most: int) -> tuple[Indices, Indices, str]:
    """The models to name, in `order`; the others; and what to call those.

    Of more than `most` models, only the first `most` used ones are named.
    """
    named = order if len(order) <= most else order[used[order]][:most]
    others = order[~np.isin(order, named)]
    return named, others, f"{len(others)} {'more' if used[others].any() else 'unused'}"
