"""Small records that components exchange."""

from collections.abc import Iterator
from dataclasses import dataclass

from .._data.arrays import Indices


@dataclass(frozen=True)
class SplitIndices:
    """One division of the rows. It also unpacks as `train, validation`, like scikit-learn's."""

    train_idx: Indices
    eval_idx: Indices
    fold_id: int | None = None

    def __iter__(self) -> Iterator[Indices]:
        return iter((self.train_idx, self.eval_idx))
