import os
from collections.abc import Callable, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from ._data.arrays import Floats, Indices, Named, Outcomes, Rows

__all__ = [
    "MAX_MATRIX_ENTRIES",
    "MAX_PARAMETER",
    "MAX_VALUE",
    "VERSION",
    "Column",
    "Encoder",
    "Folds",
    "Model",
    "Validation",
    "Voters",
    "aggregate",
    "apply_scaling",
    "check_components",
    "choose",
    "column_scaling",
    "deal_folds",
    "distance_matrix",
    "grid_axes",
    "input_scaling",
    "kernel_weights",
    "local_held_out",
    "local_predict",
    "loss_of_rows",
    "loss_of_values",
    "mix",
    "parse_numbers",
    "prediction_scaling",
    "screen",
    "search_adaptively",
    "search_grid",
    "set_thread_limit",
    "thread_count",
]

MAX_MATRIX_ENTRIES: int
MAX_PARAMETER: float
MAX_VALUE: float
VERSION: str

_Scaling = tuple[Floats, Floats, float]
_Candidate = tuple[float, float]
_Progress = Callable[[float], None] | None
_Scorer = Callable[[Floats, Floats, int | None], Floats]
_Outcome = tuple[float, float, float, list[tuple[Floats, Floats, Floats, int | None]]]
_Names = tuple[list[Any], list[str], list[str], bool]
_Ridge = tuple[Floats, list[_Candidate], list[float]]

def thread_count() -> int: ...
def set_thread_limit(threads: int) -> None: ...
def check_components(
    *,
    distance: Named | None = None,
    kernel: Named | None = None,
    loss: Named | None = None,
    classifying: bool = False,
) -> None: ...
def distance_matrix(distance: Named, x: Floats, y: Floats) -> Floats: ...
def kernel_weights(kernel: Named, distances: Floats) -> Floats: ...
def mix(u: Floats, v: Floats, at: tuple[float, float], kernel: Named | None) -> Floats: ...
def loss_of_rows(loss: Named, truth: Outcomes, predicted: Floats) -> Floats: ...
def loss_of_values(loss: Named, values: Floats) -> Floats: ...
def aggregate(outcomes: Outcomes, weights: Floats) -> Floats: ...
def column_scaling(name: str, rows: Floats) -> _Scaling: ...
def input_scaling(
    name: str, inputs: Floats, weights: Floats | None, constant: float, models: int
) -> _Scaling: ...
def prediction_scaling(
    name: str,
    predictions: Floats,
    outcomes: Outcomes,
    weights: Floats | None,
    constant: float,
    models: int,
) -> _Scaling: ...
def apply_scaling(parts: _Scaling, rows: Floats) -> Floats: ...
def deal_folds(
    rows: int, count: int, seed: int | None, classes: Indices | None
) -> list[Indices]: ...
def grid_axes(alphas: Floats | int, betas: Floats | int) -> list[Floats]: ...
def choose(scores: Floats) -> int: ...
def search_grid(alphas: Floats | int, betas: Floats | int, scorer: _Scorer) -> _Outcome: ...
def search_adaptively(typical: Sequence[float], voters: int, scorer: _Scorer) -> _Outcome: ...
def local_predict(
    voters: Voters, ridge: _Ridge, queries: Rows, centers: Floats, progress: _Progress
) -> Floats: ...
def local_held_out(validation: Validation, ridge: _Ridge, progress: _Progress) -> Floats: ...

@final
class Voters:
    def __new__(
        cls,
        rows: Rows,
        outcomes: Outcomes,
        weights: Floats | None,
        distance: Named | Callable[[Floats, bool], Floats],
    ) -> Self: ...
    def predict(
        self, queries: Rows, kernel: Named, at: _Candidate, progress: _Progress
    ) -> Floats: ...
    def shares(self, queries: Rows, kernel: Named, at: _Candidate) -> Floats: ...
    def distances(self, queries: Rows) -> tuple[Floats | None, Floats]: ...
    def typical_distances(self) -> list[float]: ...

@final
class Folds:
    def __new__(
        cls,
        held_out: Indices,
        ends: Indices,
        voters: dict[int, Indices],
        scored: NDArray[np.bool_] | None,
        groups: Indices | None,
    ) -> Self: ...

@final
class Validation:
    def __new__(
        cls, voters: Voters, folds: Folds, sample: int | None, part: tuple[int, int] | None
    ) -> Self: ...
    def rows(self) -> tuple[Indices, Indices, Floats]: ...
    def electorate(self, start: int) -> tuple[Indices, int]: ...
    def scores(
        self, kernel: Named, loss: Named, alphas: Floats, betas: Floats, progress: _Progress
    ) -> Floats: ...
    def predictions(
        self, kernel: Named, alphas: Floats, betas: Floats, progress: _Progress
    ) -> Floats: ...
    def gradient(
        self, kernel: Named, loss: Named, at: _Candidate, progress: _Progress
    ) -> tuple[float, list[float]]: ...

@final
class Model:
    def __new__(
        cls,
        rows: Rows,
        outcomes: Outcomes,
        weights: Floats | None,
        spaces: tuple[_Scaling | None, _Scaling, bool],
        rule: tuple[Named, Named, _Candidate],
        names: _Names,
    ) -> Self: ...
    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model: ...
    @staticmethod
    def from_bytes(contents: bytes) -> Model: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...
    def to_bytes(self) -> bytes: ...
    def evaluate(self, queries: Rows) -> Floats: ...
    def shape(self) -> tuple[int, int, int | None]: ...
    def names(self) -> _Names: ...

def parse_numbers(texts: list[str]) -> Floats: ...
def screen(
    inputs: Floats,
    targets: Floats,
    classes: int | None,
    weights: Floats | None,
    groups: Indices | None,
    ordered: bool,
) -> dict[str, Any]: ...

@final
class Column:
    def __new__(
        cls, name: str, kind: str = "number", levels: Sequence[str] = ..., format: str | None = None
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def levels(self) -> list[str]: ...
    @property
    def format(self) -> str | None: ...
    def numbers(self, texts: list[str]) -> Floats: ...
    def __deepcopy__(self, _memo: Any) -> Self: ...

@final
class Encoder:
    def __new__(cls, contents: bytes) -> Self: ...
    @staticmethod
    def fit(columns: Sequence[Column], inputs: Floats, weights: Floats | None) -> Encoder: ...
    @staticmethod
    def of_format_1(
        columns: Sequence[Column], fills: Sequence[float], levels: Sequence[Sequence[float]]
    ) -> Encoder: ...
    def encode(self, inputs: Floats) -> Floats: ...
    def standardization(self, encoded: Floats, weights: Floats | None) -> list[Floats]: ...
    @property
    def columns(self) -> list[Column]: ...
    @property
    def sources(self) -> list[int]: ...
    @property
    def suffixes(self) -> list[str]: ...
    @property
    def many_levelled(self) -> list[int]: ...
    def to_bytes(self) -> bytes: ...
