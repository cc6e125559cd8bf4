"""Plots in scikit-learn's Display style. They need the `plot` extra."""

from .bars import HeldOutErrorDisplay, NeighborsDisplay
from .coverage import CoverageDisplay
from .panel import ForecastDisplay, HorizonWeightsDisplay
from .search import SearchDisplay
from .stream import ReplayDisplay
from .trust import TrustDisplay

__all__ = [
    "CoverageDisplay",
    "ForecastDisplay",
    "HeldOutErrorDisplay",
    "HorizonWeightsDisplay",
    "NeighborsDisplay",
    "ReplayDisplay",
    "SearchDisplay",
    "TrustDisplay",
]
