"""Combine models by consensus: MixCOBRA and the COBRA family, as scikit-learn estimators."""

from . import _threads as _threads
from . import core
from ._classical import COBRARegressor
from ._data.encoder import TableEncoder
from ._inspection import Explanation
from ._local_stacking import LocalStackingRegressor
from ._mix import MixCOBRAClassifier, MixCOBRARegressor
from ._mixcobra import VERSION as __version__
from ._mixcobra import Column
from ._plots import (
    CoverageDisplay,
    HeldOutErrorDisplay,
    NeighborsDisplay,
    SearchDisplay,
    TrustDisplay,
)
from ._pool.defaults import LandmarkRidge
from ._prediction_only import CombinedClassifier, GradientCOBRA
from ._storage import StoredModel, load_model, save_model

__all__ = [
    "COBRARegressor",
    "Column",
    "CombinedClassifier",
    "CoverageDisplay",
    "Explanation",
    "GradientCOBRA",
    "HeldOutErrorDisplay",
    "LandmarkRidge",
    "LocalStackingRegressor",
    "MixCOBRAClassifier",
    "MixCOBRARegressor",
    "NeighborsDisplay",
    "SearchDisplay",
    "StoredModel",
    "TableEncoder",
    "TrustDisplay",
    "__version__",
    "core",
    "load_model",
    "save_model",
]

# Pickles then name `mixcobra.<class>`, and private modules stay free to move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
