"""From a table of mixed columns to numbers."""

import datetime
import re
from collections import Counter
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from .arrays import Floats, Labels, code_labels, one_hot
from .sample import Table, is_frame

_MAX_CATEGORIES = 32
_DAY = 86_400e6
_YEAR = 365.25 * _DAY
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a DataFrame into numbers, for the input distance and for base models given by name.

    Booleans, dates (in years) and durations (in days) become numbers; a missing one, the mean.
    Text and categories become one indicator for each of the 32 most frequent values that occur
    more than once, so free text and identifiers count for nothing.

    Attributes
    ----------
    categories_ : dict
        The values with an indicator, by the position of their column.
    means_ : ndarray
        What stands in for a missing number in each column.
    """

    def fit(self, X: Table, y: object = None) -> Self:
        self.categories_: dict[int, list[Any]] = {}
        self.only_numbers_ = has_only_numbers(X)
        if not self.only_numbers_:
            for position, column in enumerate(_columns(X)):
                if _is_categorical(column):
                    counts = Counter(_categories(column)).most_common(_MAX_CATEGORIES)
                    self.categories_[position] = [value for value, count in counts if count > 1]
        numbers = self._read(X)
        known = np.isfinite(numbers)
        shares = known / np.maximum(known.sum(axis=0), 1)
        self.means_ = np.einsum("ij,ij->j", np.where(known, numbers, 0.0), shares)
        return self

    def transform(self, X: Table, allow_missing: bool = True) -> Floats:
        numbers = self._read(X)
        if not np.isfinite(numbers).all():
            refused = np.isinf(numbers) if allow_missing else ~np.isfinite(numbers)
            if refused.any():
                position = int(refused.any(axis=0).argmax())
                name = list(X.columns)[position] if is_frame(X) else position
                raise ValueError(
                    f"column {name!r} of X contains NaN or infinity: impute or drop it"
                )
            numbers = np.where(np.isnan(numbers), self.means_, numbers)
        if not self.categories_:
            return numbers
        columns = _columns(X)
        indicators = [
            one_hot(
                code_labels(_objects(_categories(columns[position])), _objects(values)), len(values)
            )
            for position, values in self.categories_.items()
        ]
        encoded = np.hstack([np.delete(numbers, list(self.categories_), axis=1), *indicators])
        return encoded if encoded.shape[1] > 0 else np.zeros((len(encoded), 1))

    def _read(self, X: Table) -> Floats:
        """The numeric columns, with zeros in place of the others."""
        if not self.categories_ and (not is_frame(X) or np.asarray(X.head(1)).dtype.kind in "fiub"):
            try:
                return np.require(X, np.float64, ["A", "E"])
            except ValueError as error:
                raise ValueError(f"X must hold numbers, or be a DataFrame: {error}") from error
        numbers = np.zeros(X.shape)
        for position, column in enumerate(_columns(X)):
            if position not in self.categories_:
                numbers[:, position] = _numbers(column)
        return numbers


def has_only_numbers(X: Table) -> bool:
    """False for a frame with text, categories or dates."""
    if not is_frame(X):
        return True
    dtypes = nw.from_native(X, eager_only=True).schema.values()
    return all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)


def _columns(X: Table) -> list[nw.Series[Any]]:
    if not is_frame(X):
        raise ValueError(
            "the model was fitted on a DataFrame with text or categories: pass one here too"
        )
    return list(nw.from_native(X, eager_only=True).iter_columns())


def _is_categorical(column: nw.Series[Any]) -> bool:
    if column.dtype in (nw.Categorical, nw.Enum):
        return True
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return False
    distinct = set(_categories(column)) - {None}
    # Many different numerals are numbers that were read as text.
    if len(distinct) > _MAX_CATEGORIES and all(
        _NUMERAL.fullmatch(str(value)) for value in distinct
    ):
        return False
    return any(isinstance(value, str | bytes) for value in distinct)


def _numbers(column: nw.Series[Any]) -> Floats:
    dtype = column.dtype
    if dtype == nw.Duration:
        column = column.dt.total_microseconds() / _DAY
    elif dtype in (nw.Datetime, nw.Date):
        column = column.dt.timestamp("us") / _YEAR
    elif not (dtype.is_numeric() or dtype == nw.Boolean):
        try:
            return np.array([_number(value) for value in _categories(column)], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"column {column.name!r} of X is not numeric ({error}): convert or drop it"
            ) from error
    return np.asarray(column.cast(nw.Float64).to_numpy(), dtype=np.float64)


def _number(value: Any) -> float:
    if isinstance(value, datetime.date):
        return float(np.datetime64(value, "us").astype(np.int64) / _YEAR)
    return np.nan if value is None else float(value)


def _categories(column: nw.Series[Any]) -> list[Any]:
    """The values, with None for the missing ones."""
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    values = [None if missing else value for value, missing in pairs]
    try:
        set(values)
    except TypeError as error:
        raise ValueError(
            f"column {column.name!r} of X holds nested values: flatten or drop it"
        ) from error
    return values


def _objects(values: list[Any]) -> Labels:
    return np.fromiter(values, dtype=object, count=len(values))
