"""Problems with ready-made predictions, and the dense baseline that searches them."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from report import seconds
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR
from tables import REGRESSION
from threadpoolctl import threadpool_limits

from mixcobra import MixCOBRARegressor

Floats = NDArray[np.float64]
CORES = os.cpu_count() or 1
GRID = np.linspace(0.001, 10, 300)
QUIET = {"show_process": False}


class Problem(NamedTuple):
    X: Floats
    y: Floats
    P: Floats

    def head(self, rows: int) -> Problem:
        return Problem(self.X[:rows], self.y[:rows], self.P[:rows])

    def classes(self, count: int) -> NDArray[np.intp]:
        """The target, cut into equally large classes."""
        return np.digitize(self.y, np.quantile(self.y, np.arange(1, count) / count))


def with_predictions(X: Floats, y: Floats, train: int) -> Problem:
    """The rows after the first `train`, with the predictions of the six default models."""
    forest = RandomForestRegressor(30, random_state=0)
    models = [LinearRegression(), Ridge(), Lasso(), KNeighborsRegressor(), forest, SVR()]
    columns = [model.fit(X[:train], y[:train]).predict(X[train:]) for model in models]
    return Problem(X[train:], y[train:], np.column_stack(columns))


def friedman(rows: int, width: int = 10) -> Problem:
    X, y = make_friedman1(rows + 400, max(width, 5), noise=1, random_state=rows)
    return with_predictions(np.ascontiguousarray(X[:, :width]), y, 400)


def real_table(name: str) -> Problem:
    X, y = next(table for table in REGRESSION if table.name == name).load()
    order = np.random.default_rng(0).permutation(len(y))
    return with_predictions(X[order], y[order].astype(float), len(y) // 3)


def search(problem: Problem, grid: Floats = GRID, **settings: Any) -> MixCOBRARegressor:
    model = MixCOBRARegressor(
        alpha_list=grid, beta_list=grid, optimizer_params=QUIET, random_state=0, **settings
    )
    return model.fit(problem.X, problem.y, pred_features=problem.P)


def dense_seconds(model: MixCOBRARegressor, grid: Floats) -> float:
    """The time of the same search by `np.exp` and two matrix products for each row.

    One thread runs on each core. Large problems are scaled up from a sample of rows.
    """
    inputs, predictions, y = model.X_l_norm_, model.Y_l_norm_, model.y_l_
    sample = int(np.clip(1e8 / len(y) / len(grid), 4 * CORES, len(y)))
    folds = model.cv_folds_ if sample == len(y) else model.cv_folds_[:1]
    jobs = [
        (fold.train_idx, rows)
        for fold in folds
        for rows in np.array_split(fold.eval_idx[:sample], CORES)
    ]

    def total_loss(job: tuple[NDArray[np.intp], NDArray[np.intp]]) -> Floats:
        voters, rows = job
        total, targets = np.zeros((len(grid), len(grid))), y[voters]
        distances = (
            cdist(inputs[rows], inputs[voters]),
            cdist(predictions[rows], predictions[voters]),
        )
        for row, u, v in zip(rows, *distances, strict=True):
            left, right = np.exp(np.outer(-grid, u - u.min())), np.exp(np.outer(v - v.min(), -grid))
            total += ((left * targets) @ right / (left @ right) - y[row]) ** 2
        return total

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        elapsed = seconds(lambda: sum(pool.map(total_loss, jobs)))
    return elapsed * len(y) / sum(len(rows) for _, rows in jobs)
