"""Plots in scikit-learn's Display style. They need the `plot` extra."""

from .bars import HeldOutErrorDisplay, NeighborsDisplay
from .coverage import CoverageDisplay
from .search import SearchDisplay
from .stream import ReplayDisplay
from .trust import TrustDisplay

__all__ = [
    "CoverageDisplay",
    "HeldOutErrorDisplay",
    "NeighborsDisplay",
    "ReplayDisplay",
    "SearchDisplay",
    "TrustDisplay",
]
