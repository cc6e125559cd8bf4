"""The smooth, non-linear member of local stacking's default base models."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .._data.arrays import Floats
from .._data.sample import Table
from .._data.settings import RandomSource

#: Some hundreds of coefficients gain little from more rows than this.
_MAX_ROWS = 50_000


class LandmarkRidge(RegressorMixin, BaseEstimator):
    """Gaussian kernel ridge on standardised columns and at most `n_landmarks` landmarks.

    It stands in for a scaled SVR, whose time grows with the square of the rows.
    """

    def __init__(self, n_landmarks: int = 300, random_state: RandomSource = None) -> None:
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: Table, y: ArrayLike, sample_weight: Floats | None = None) -> Self:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import RidgeCV

        inputs = np.asarray(X, dtype=np.float64)
        rows = slice(None, None, -(-len(inputs) // _MAX_ROWS))
        count, width = inputs[rows].shape
        features = Nystroem(
            gamma=0.3 / width,
            n_components=min(self.n_landmarks, count),
            random_state=self.random_state,
        )
        steps = [
            ("scale", StandardScaler()),
            ("landmarks", features),
            ("ridge", RidgeCV(np.logspace(-4, 1, 11))),
        ]
        self.pipeline_ = Pipeline(steps)
        features = self.pipeline_[:-1].fit_transform(inputs[rows])
        self.pipeline_[-1].fit(
            features, np.asarray(y)[rows], None if sample_weight is None else sample_weight[rows]
        )
        return self

    def predict(self, X: Table) -> Floats:
        return np.asarray(self.pipeline_.predict(np.asarray(X, dtype=np.float64)))
