"""Combine models: local stacking, MixCOBRA and the COBRA family, as scikit-learn estimators."""

from . import core
from ._bridge import threads as _threads  # noqa: F401
from ._data import TableEncoder
from ._estimators.classical import COBRARegressor
from ._estimators.explanation import Explanation
from ._estimators.mix import MixCOBRAClassifier, MixCOBRARegressor
from ._estimators.prediction_only import CombinedClassifier, GradientCOBRA
from ._estimators.stacking import LocalStackingClassifier, LocalStackingRegressor
from ._estimators.stream import Replay
from ._load_pickle import load_pickle
from ._mixcobra import VERSION as __version__
from ._mixcobra import Column
from ._panel.blender import ForecastBlender
from ._plots import (
    CoverageDisplay,
    ForecastDisplay,
    HeldOutErrorDisplay,
    HorizonWeightsDisplay,
    NeighborsDisplay,
    ReplayDisplay,
    SearchDisplay,
    TrustDisplay,
)
from ._pool import LandmarkRidge
from ._storage import StoredModel, load_model, save_model

__all__ = [
    "COBRARegressor",
    "Column",
    "CombinedClassifier",
    "CoverageDisplay",
    "Explanation",
    "ForecastBlender",
    "ForecastDisplay",
    "GradientCOBRA",
    "HeldOutErrorDisplay",
    "HorizonWeightsDisplay",
    "LandmarkRidge",
    "LocalStackingClassifier",
    "LocalStackingRegressor",
    "MixCOBRAClassifier",
    "MixCOBRARegressor",
    "NeighborsDisplay",
    "Replay",
    "ReplayDisplay",
    "SearchDisplay",
    "StoredModel",
    "TableEncoder",
    "TrustDisplay",
    "__version__",
    "core",
    "load_model",
    "load_pickle",
    "save_model",
]
