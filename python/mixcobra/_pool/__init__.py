"""The base models: who they are, which rows they learn from, and what they predict."""

from . import defaults
from .defaults import LandmarkRidge
from .fitting import FittedPartition, Pool, fit_pool
from .folds import Folds
from .members import PoolParams
from .partition import SplitSettings

__all__ = [
    "FittedPartition",
    "Folds",
    "LandmarkRidge",
    "Pool",
    "PoolParams",
    "SplitSettings",
    "defaults",
    "fit_pool",
]
