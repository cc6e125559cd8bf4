"""Optimizers: how the candidates are searched."""

from .base import BaseOptimizer, OptimizerFactory
from .gradient import (
    AdamOptimizer,
    BaseGradientOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
)
from .search import AdaptiveOptimizer, BaseSearchOptimizer, GridSearchOptimizer

__all__ = [
    "AdamOptimizer",
    "AdaptiveOptimizer",
    "BaseGradientOptimizer",
    "BaseOptimizer",
    "BaseSearchOptimizer",
    "GradientDescentOptimizer",
    "GridSearchOptimizer",
    "MomentumOptimizer",
    "OptimizerFactory",
]
