"""Why an estimator answered as it did."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .._annotations import DataFrame
from .._data.arrays import Floats, Labels


@dataclass(frozen=True)
class Explanation:
    """The training rows behind each prediction, heaviest first, and a local stack's terms.

    Attributes
    ----------
    index : (queries, n_neighbors)
        Their labels in the pandas index that `fit` was given, or else their positions. Rows
        from `partial_fit` are numbered on from there.
    weights : (queries, n_neighbors)
        Their shares of the query's whole weight.
    targets : (queries, n_neighbors)
        Their observed targets.
    effective_neighbors : (queries,)
        One over the summed squared shares of all the voters.
    fallback : (queries,)
        Whether no voter was in reach, so that all voted alike.
    novelty : (queries,)
        About 1 for a query like the training rows. It is higher beyond them, where the inputs
        contradict each other, and where an input or a model that matters is missing.
    model_weights : DataFrame of queries by models, or None
        On a local stack, what multiplies each model's prediction.
    terms : dict of (queries,) or (queries, classes)
        On a local stack, the rest of the prediction: it is the weighted models plus all of these.
    expert_weights : (queries,), or None
        On a local stack, the weight of its Gaussian process and neighbours' vote.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import LocalStackingRegressor
    >>> X, y = make_friedman1(200, noise=1, random_state=0)
    >>> model = LocalStackingRegressor(["ridge", "svr"], random_state=0).fit(X, y)
    >>> found = model.explain(X[:3])
    >>> weighted = (found.model_weights * model.transform(X[:3])).sum(axis=1)
    >>> np.allclose(weighted + sum(found.terms.values()), model.predict(X[:3]))
    True
    """

    __module__ = "mixcobra"

    index: Labels
    weights: Floats
    targets: Labels
    effective_neighbors: Floats
    fallback: NDArray[np.bool_]
    novelty: Floats
    model_weights: DataFrame | None = None
    terms: dict[str, Floats] = field(default_factory=dict)
    expert_weights: Floats | None = None

    def to_frame(self) -> DataFrame:
        """The neighbours as a table.

        Returns
        -------
        DataFrame
            One line for each query and neighbour.
        """
        import pandas as pd

        queries, count = self.weights.shape
        return pd.DataFrame(
            {
                "query": np.repeat(np.arange(queries), count),
                "index": self.index.ravel(),
                "weight": self.weights.ravel(),
                "target": self.targets.ravel(),
                "effective_neighbors": np.repeat(self.effective_neighbors, count),
                "fallback": np.repeat(self.fallback, count),
            }
        )
