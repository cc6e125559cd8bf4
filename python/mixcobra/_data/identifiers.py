"""The check that text which counts for nothing is no number or date in an unknown spelling."""

import re

import numpy as np

from .arrays import Floats, Indices, Labels
from .cells import Cells

#: The share of y's variance that a column may leave unused, and the level of the F-test.
_MOST_LOST = 0.1
_SIGNIFICANCE = 1e-6
_FEWEST_ROWS, _MOST_ROWS = 20, 500
#: Longer text is prose, which is for a base model to read.
_LONGEST = 60
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d{1,18}")
_FIELDS, _BINS, _CLASSES = 6, 8, 32


def require_uninformative(cells: Cells, rows: Indices, y: Labels, classes: bool) -> None:
    """Refuses a column if a number inside the texts of `rows`, which have no level, predicts y.

    The test is a one-way analysis of variance of y's ranks, or classes, on the number's octiles.
    """
    share = len(rows) / len(y)
    if len(rows) < _FEWEST_ROWS or share < _MOST_LOST:
        return
    sample = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False)
    texts = [cells.texts[place] for place in cells.places[sample]]
    if np.median(list(map(len, texts))) > _LONGEST:
        return
    targets = _scores(y[sample], classes)
    for numbers in _numbers_in(texts).T:
        known = np.flatnonzero(~np.isnan(numbers))
        if len(known) < _FEWEST_ROWS or _is_serial(numbers[known], len(y)):
            continue
        explained, chance = _analysis_of_variance(numbers[known], targets[known])
        if explained * share * len(known) / len(sample) > _MOST_LOST and chance < _SIGNIFICANCE:
            raise cells.refusal(
                f"holds text such as {texts[known[0]]!r}, which would count for nothing although "
                "its digits predict y: convert it to numbers or dates, or drop it"
            )


def _numbers_in(texts: list[str]) -> Floats:
    """For each text: its first few numbers, and all their digits as one, which reads "1,200"."""
    numbers = np.full((len(texts), _FIELDS + 1), np.nan)
    for row, text in enumerate(texts):
        if found := _NUMBER.findall(text)[:_FIELDS]:
            numbers[row, : len(found)] = list(map(float, found))
            numbers[row, -1] = float("".join(found).replace("-", ""))
    # Fields that never change, such as the year in "INV-2020-17", make the last one a copy.
    varying = sum(len(np.unique(column)) > 1 for column in numbers.T[:-1])
    return numbers if varying > 1 else numbers[:, :-1]


def _is_serial(numbers: Floats, rows: int) -> bool:
    """Serial numbers fill a range without repeats. They predict y wherever a file was sorted."""
    return bool(np.ptp(numbers) < 5 * rows and len(np.unique(numbers)) == len(numbers))


def _scores(y: Labels, classes: bool) -> Floats:
    """The ranks of each output, or an indicator for each frequent class."""
    import pandas as pd

    if not classes and y.dtype.kind in "fiub":
        return np.asarray(pd.DataFrame(y.reshape(len(y), -1)).rank().fillna(0), np.float64)
    codes = pd.factorize(y.reshape(len(y), -1)[:, 0], use_na_sentinel=False)[0]
    frequent = np.argsort(-np.bincount(codes), kind="stable")[:_CLASSES]
    return np.asarray(codes[:, None] == frequent, np.float64)


def _analysis_of_variance(numbers: Floats, targets: Floats) -> tuple[float, float]:
    """The adjusted R² of the targets on the numbers' bins, and the F-test's p-value."""
    from scipy.special import fdtrc

    edges = np.quantile(numbers, np.arange(1, _BINS) / _BINS)
    bins = np.unique(np.searchsorted(edges, numbers), return_inverse=True)[1]
    counts, centred = np.bincount(bins), targets - targets.mean(axis=0)
    total, between, within = np.square(centred).sum(), len(counts) - 1, len(bins) - len(counts)
    if total == 0 or between == 0:
        return 0.0, 1.0
    explained = sum((np.bincount(bins, column) ** 2 / counts).sum() for column in centred.T) / total
    rest = max(1 - explained, 1e-12)
    chance = fdtrc(between, within, explained / between / (rest / within))
    return 1 - rest * (len(bins) - 1) / within, float(chance)
