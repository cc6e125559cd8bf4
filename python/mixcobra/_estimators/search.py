"""The record of a search, in plain values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._annotations import DataFrame
from .._data.arrays import Floats

#: The values on the two axes, the scores, and the most rows scored (None for all).
Surface = tuple[Floats, Floats, Floats, int | None]


@dataclass
class Search:
    method: str
    #: The tuned parameters. A search over one has only the second axis of each surface.
    names: list[str]
    params: list[float]
    score: float
    surfaces: list[Surface] = field(default_factory=list)
    #: Candidates that were scored one by one: their parameters, then their score.
    path: Floats | None = None
    standard_error: float | None = None

    @classmethod
    def of(cls, method: str, names: list[str], record: dict[str, Any]) -> Search:
        """From the crate's `Tuned`."""
        first = 2 - len(names)
        surfaces = [
            (grid["alphas"], grid["betas"], grid["scores"], grid["sample"])
            for grid in record["surfaces"]
        ]
        path = record["path"][:, first:] if len(record["path"]) else None
        best = [record["alpha"], record["beta"]][first:]
        return cls(method, names, best, record["score"], surfaces, path, record["standard_error"])

    @property
    def evaluations(self) -> int:
        return sum(grid[2].size for grid in self.surfaces) + (
            0 if self.path is None else len(self.path)
        )

    def history(self) -> DataFrame:
        import pandas as pd

        blocks = [
            np.column_stack(
                [np.repeat(first, len(second)), np.tile(second, len(first)), scores.ravel()]
            )[:, -len(self.names) - 1 :]
            for first, second, scores, _ in self.surfaces
        ]
        table = np.vstack([*blocks, *([] if self.path is None else [self.path])])
        columns: dict[str, Any] = {"iter": np.arange(len(table)), "score": table[:, -1]}
        columns |= dict(zip(self.names, table.T, strict=False))
        if any(sample is not None for *_, sample in self.surfaces):
            columns["rows"] = np.concatenate(
                [np.full(scores.size, sample or np.nan) for *_, scores, sample in self.surfaces]
            )
        return pd.DataFrame(columns)

    def outputs(self) -> dict[str, Any]:
        outputs = {
            "method": self.method,
            "params": np.array(self.params),
            "score": self.score,
            "evaluations": self.evaluations,
            "history": self.history(),
            **dict(zip(self.names, self.params, strict=True)),
        }
        if self.standard_error is not None:
            outputs["standard_error"] = self.standard_error
        return outputs
