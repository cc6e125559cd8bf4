"""The crate's encoder as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._mixcobra import Column, Encoder
from .arrays import Floats, Labels, as_array, one_hot, or_ones
from .cells import as_text
from .columns import describe_columns, learn_and_read, read_columns
from .sample import as_weights
from .settings import require_choice
from .tables import Table, as_table, check_features

#: A level's mean target is shrunk as if this many average rows had that level too.
_PRIOR_ROWS = 2.0
_FOLDS = 10
#: The most frequent classes get a share each, which bounds the width.
_MOST_CLASSES = 32


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table of numbers, text, categories and dates into finite numbers.

    Dates become years, with their hour, weekday and month where those vary. Durations become days,
    and a missing number its column's mean. A category gets an indicator for each level that two
    rows share, or 32 columns of fixed random signs if there are more levels than that. Other levels
    are all zero, so identifiers count for nothing.

    Parameters
    ----------
    columns : list of Column, optional
        How to read each column. By default `fit` finds out.
    standardize : bool
        Centre the outputs, and give each of the table's columns unit variance.
    target : None, "values" or "classes"
        What y holds, to put each level's mean of it in place of the signs, which a tree would
        overfit. `fit_transform` then gives a row the mean of other rows.

    Attributes
    ----------
    columns_ : DataFrame
        The kind, levels, date format and number of outputs of each column.

    Examples
    --------
    >>> import pandas as pd
    >>> from mixcobra import TableEncoder
    >>> homes = pd.DataFrame({"area": [50, None, 70, 90], "town": ["Ayr", "Ely", "Ayr", "Ely"]})
    >>> TableEncoder().set_output(transform="pandas").fit_transform(homes)
       area  town_Ayr  town_Ely
    0  50.0       1.0       0.0
    1  70.0       0.0       1.0
    2  70.0       1.0       0.0
    3  90.0       0.0       1.0
    """

    __module__ = "mixcobra"

    encoder_: Encoder
    #: For each many-levelled column: its position, its sorted levels, and their mean targets.
    level_means_: list[tuple[int, Floats, Floats]]

    def __init__(
        self,
        columns: Sequence[Column] | None = None,
        *,
        standardize: bool = False,
        target: str | None = None,
    ) -> None:
        self.columns = columns
        self.standardize = standardize
        self.target = target

    def fit(self, X: Table, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learns the columns' kinds, means and levels.

        Parameters
        ----------
        X : table
        y : vector, optional
            For `target`, and to refuse text that is left unread although its digits predict y.
        sample_weight : vector, optional

        Returns
        -------
        self
        """
        self.fit_transform(X, y, sample_weight)
        return self

    def fit_transform(
        self, X: Table, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Fits, and encodes the same rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        ndarray of shape (rows, outputs)
        """
        if self.target is not None:
            require_choice(self.target, "target", ("values", "classes"))
        X = as_table(X, "X", False)
        if self.columns is None:
            targets = None if y is None else as_array(y, "y")
            columns, inputs = learn_and_read(X, targets, self.target == "classes")
        else:
            columns, inputs = list(self.columns), read_columns(X, self.columns)
        weights = as_weights(sample_weight, len(inputs))
        encoder = Encoder.fit(columns, inputs, weights)
        check_features(self, X, reset=True)
        self.encoder_, self.level_means_, self._nameless = encoder, [], False
        encoded = encoder.encode(inputs)
        self.scaling_ = encoder.standardization(encoded, weights) if self.standardize else None
        means = [
            self._learn_means(inputs, source, y, or_ones(weights, len(inputs)))
            for source in (encoder.many_levelled if self.target else [])
        ]
        return self._join(encoded, means)

    def transform(self, X: Table) -> Floats:
        """Encodes rows, reading each column as `fit` did.

        Parameters
        ----------
        X : table

        Returns
        -------
        ndarray of shape (rows, outputs)
        """
        check_is_fitted(self)
        X = as_table(X, "X", False)
        check_features(self, np.empty((1, X.shape[1])) if self._nameless else X, reset=False)
        inputs, means = read_columns(X, self.encoder_.columns), []
        for source, levels, by_level in self.level_means_:
            places = np.searchsorted(levels, inputs[:, source]).clip(max=len(levels) - 1)
            seen = np.isclose(levels[places], inputs[:, source], 0, 0, equal_nan=True)
            means.append(by_level[places] * seen[:, None])
        return self._join(self.encoder_.encode(inputs), means)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Labels:
        """The name of each output.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the table's columns, where it had none at fit.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        names = known if input_features is None else input_features
        if names is None:
            names = [f"x{place}" for place in range(self.n_features_in_)]
        if known is not None and list(names) != list(known):
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}")
        sources, suffixes = self.encoder_.sources, self.encoder_.suffixes
        outputs = [(sources[place], suffixes[place]) for place in self._kept_outputs()]
        for source, _, means in self.level_means_:
            outputs += [(source, f"_mean{place}") for place in range(means.shape[1])]
        return np.array([f"{names[source]}{suffix}" for source, suffix in outputs], dtype=object)

    @property
    def columns_(self) -> Any:
        return describe_columns(self.encoder_.columns, self.encoder_.sources)

    def _learn_means(self, inputs: Floats, source: int, y: Any, weights: Floats) -> Floats:
        """Target encoding (Micci-Barreca 2001): a level gets sum(w y) / (sum(w) + 2), y centred.

        Stores those means, and returns each row's out-of-fold mean.
        """
        if self.target == "classes":
            _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            targets = one_hot(ranks[codes], min(len(counts), _MOST_CLASSES))
        else:
            targets = np.asarray(y, np.float64).reshape(len(inputs), -1)
        weights = weights / weights[weights > 0].mean()
        targets = targets - np.average(targets, 0, weights)
        targets /= np.sqrt(np.average(targets**2, 0, weights).sum()) or 1.0
        levels, places = np.unique(inputs[:, source], return_inverse=True)
        folds = np.random.default_rng(0).permutation(len(inputs)) % _FOLDS
        by_fold = np.zeros((len(levels), _FOLDS, 1 + targets.shape[1]))
        np.add.at(by_fold, (places, folds), np.c_[weights, targets * weights[:, None]])
        sums = by_fold.sum(axis=1)
        self.level_means_.append((source, levels, sums[:, 1:] / (sums[:, :1] + _PRIOR_ROWS)))
        others = sums[places] - by_fold[places, folds]
        return np.asarray(others[:, 1:] / (others[:, :1] + _PRIOR_ROWS))

    def _join(self, encoded: Floats, means: list[Floats]) -> Floats:
        """Standardises the outputs, and puts the mean targets in place of the random signs."""
        if self.scaling_ is not None:
            center, spread = self.scaling_
            encoded -= center
            encoded /= np.where(spread > 0, spread, np.inf)
        return np.hstack([encoded[:, self._kept_outputs()], *means]) if means else encoded

    def _kept_outputs(self) -> list[int]:
        """The encoder's outputs that no mean target replaces."""
        replaced = {source for source, _, _ in self.level_means_}
        outputs = enumerate(zip(self.encoder_.sources, self.encoder_.suffixes, strict=True))
        return [place for place, (source, name) in outputs if not (name and source in replaced)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        fitted = {"encoder_": self.encoder_.to_bytes()} if "encoder_" in vars(self) else {}
        return vars(self) | fitted

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "means_" in state:
            encoder = _of_format_1(state["categories_"], state["means_"])
            state = {"encoder_": encoder, "n_features_in_": len(state["means_"])}
            state |= {"scaling_": None, "level_means_": [], "_nameless": True}
        elif "encoder_" in state:
            state = state | {"encoder_": Encoder(state["encoder_"])}
        self.__dict__ = vars(TableEncoder()) | state


def _of_format_1(categories: dict[int, list[Any]], means: Floats) -> Encoder:
    """Format 1 kept neither the names of the columns, nor which of them were dates."""
    columns, indicated = [], []
    for place in range(len(means)):
        values = categories.get(place, [])
        named = [value for value in values if value is not None]
        kind = "category" if place in categories else "quantity"
        columns.append(Column(str(place), kind, [as_text(value) for value in named]))
        indicated.append([np.nan if value is None else named.index(value) for value in values])
    return Encoder.of_format_1(columns, means.tolist(), indicated)
