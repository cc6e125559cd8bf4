"""The base models: who they are, which rows they learn from, and what they predict."""

from . import defaults
from .defaults import LandmarkRidge
from .fitting import Pool, Pooled, fit_pool
from .folds import Folds
from .members import PoolParams
from .partition import Plan

__all__ = [
    "Folds",
    "LandmarkRidge",
    "Plan",
    "Pool",
    "PoolParams",
    "Pooled",
    "defaults",
    "fit_pool",
]
