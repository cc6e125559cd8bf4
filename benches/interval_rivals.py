"""MAPIE and quantile-forest, as `intervals.py` runs them. Their answers are cached."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from mapie.classification import SplitConformalClassifier
from mapie.regression import ConformalizedQuantileRegressor
from pools import CACHE, Floats, Split, greedy_weights, split
from quantile_forest import RandomForestQuantileRegressor
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split
from tables import File, Table

COVERAGE = 0.9
ENDS = [0.05, 0.95]

#: Gives the answers for a split's test rows.
Answer = Callable[[], Any]


def residual_forest(data: Split, seed: int) -> Answer:
    """Greedy selection, plus a quantile forest of its out-of-fold residuals."""
    weights = greedy_weights(data.P, lambda blend: float(np.mean((blend - data.y) ** 2)))

    def features(X: Floats, P: Floats) -> Floats:
        return np.column_stack([X, P @ weights, P.std(axis=1)])

    forest = RandomForestQuantileRegressor(
        min_samples_leaf=30, max_features=0.5, max_samples_leaf=None, random_state=seed
    ).fit(features(data.X, data.P), data.y - data.P @ weights)
    return lambda: (
        forest.predict(features(data.X_new, data.P_new), ENDS) + (data.P_new @ weights)[:, None]
    )


def quantile_forest(data: Split, seed: int) -> Answer:
    forest = RandomForestQuantileRegressor(min_samples_leaf=5, random_state=seed)
    forest.fit(data.X, data.y)
    return lambda: forest.predict(data.X_new, ENDS)


def mapie_quantiles(data: Split, seed: int) -> Answer:
    """Conformalized quantile regression, which keeps a quarter of the rows to calibrate."""
    X, X_held, y, y_held = train_test_split(data.X, data.y, random_state=seed)
    boosting = HistGradientBoostingRegressor(loss="quantile", random_state=seed)
    model = ConformalizedQuantileRegressor(boosting, confidence_level=COVERAGE)
    model.fit(X, y).conformalize(X_held, y_held)
    return lambda: model.predict_interval(data.X_new)[1][:, :, 0]


class Given(ClassifierMixin, BaseEstimator):
    """Its inputs are its probabilities."""

    def fit(self, X: Floats, y: Any) -> Self:
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> Any:
        return X.argmax(axis=1)


def mapie_sets(data: Split, seed: int) -> Answer:
    """LAC on greedy selection's probabilities, with the top class added to an empty set."""
    rows = np.arange(len(data.y))
    weights = greedy_weights(data.P, lambda blend: -np.log(blend[rows, data.y].clip(1e-4)).mean())
    held_out = weights @ data.P
    model = SplitConformalClassifier(
        Given().fit(held_out, data.y), COVERAGE, conformity_score="lac", random_state=seed
    ).conformalize(held_out, data.y)

    def answer() -> Any:
        top, sets = model.predict_set(weights @ data.P_new)
        sets[np.arange(len(top)), top] = True
        return sets[:, :, 0]

    return answer


RIVALS = {
    "Residual forest": residual_forest,
    "quantile-forest": quantile_forest,
    "MAPIE's quantile regression": mapie_quantiles,
    "MAPIE's sets": mapie_sets,
}


@CACHE.cache
def answers(rival: str, table: Table | File, seed: int) -> Any:
    return RIVALS[rival](split(table, seed, RIVALS[rival] is mapie_sets), seed)()
