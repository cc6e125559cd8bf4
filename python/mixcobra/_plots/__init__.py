"""Plots in scikit-learn's Display style. They need the `plot` extra."""

from .bars import HeldOutErrorDisplay, NeighborsDisplay
from .search import SearchDisplay

__all__ = ["HeldOutErrorDisplay", "NeighborsDisplay", "SearchDisplay"]
