"""Checks on users' settings, each with a message that names the parameter."""

import math
import numbers
from typing import Any

import numpy as np

from .. import _mixcobra
from .arrays import Floats, as_floats

RandomSource = int | np.random.RandomState | np.random.Generator | None


def require_integer(value: Any, name: str, least: int, most: int = 2**31) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be an integer from {least} to {most}, got {value!r}")
    return int(value)


def require_number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    return float(value)


def as_bounds(bounds: Any) -> tuple[float, float]:
    """(low, high), with infinity for an end that is None. No `bounds` leaves both ends open."""
    bounds = (None, None) if bounds is None else bounds
    if np.array(bounds, object).shape != (2,):
        raise ValueError(f"bounds must be (low, high), got {bounds!r}")
    ends = zip(bounds, (-math.inf, math.inf), strict=True)
    low, high = as_floats([open_end if end is None else end for end, open_end in ends], "bounds")
    return low, high


def require_positive(value: Any, name: str) -> float:
    if not 0 < require_number(value, name) <= _mixcobra.MAX_PARAMETER:
        raise ValueError(f"{name} must be above 0 and at most 1e30, got {value!r}")
    return float(value)


def require_choice(value: Any, name: str, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def candidate_list(values: Any, name: str, most: float = _mixcobra.MAX_PARAMETER) -> Floats:
    """One or more candidates from 0 to `most`, as a new vector."""
    candidates = np.array(as_floats(values, name), ndmin=1)
    if candidates.ndim != 1 or len(candidates) == 0:
        raise ValueError(
            f"{name} must be a number or a non-empty list, got shape {candidates.shape}"
        )
    if not (candidates.min() >= 0 and candidates.max() <= most):
        bad = candidates[~((candidates >= 0) & (candidates <= most))][0]
        raise ValueError(f"{name} must hold values from 0 to {most:g}, got {bad}")
    return candidates


def as_seed(source: RandomSource) -> int:
    """The integer itself, or one drawn from the generator; from NumPy's global one for None."""
    if isinstance(source, np.random.Generator):
        return int(source.integers(2**31))
    if source is None or isinstance(source, np.random.RandomState):
        return int((source or np.random).randint(2**31))
    return require_integer(source, "random_state", 0, 2**32 - 1)
