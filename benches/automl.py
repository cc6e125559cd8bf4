"""The default local stacks against AutoGluon, which runs in an environment of its own.

AUTOGLUON_PYTHON names that environment's Python. AutoGluon's results are kept, so that a run can be
resumed. Without the variable, only the splits that have a result are compared.
"""

import os
import subprocess
import tempfile
import time
import warnings
import zlib
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import report
from blending import Lines, log_loss, rmse
from pools import Floats
from scipy.stats import gmean
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from tables import BLEND_CLASSIFICATION, BLEND_REGRESSION, File, Table
from threadpoolctl import threadpool_limits

from mixcobra import LocalStackingClassifier, LocalStackingRegressor

HERE = Path(__file__).resolve().parent
RESULTS = Path(os.environ.get("MIXCOBRA_BENCH_CACHE", HERE.parent / "target")) / "autogluon"
SEEDS = 0, 1, 2


def _tables(every: list[Table | File], first: list[tuple[str, int | None]]) -> list[Table | File]:
    """The `first` tables by name and rows, and the five others with the least checksums."""
    named = {table.name: table for table in every}
    others = sorted(named.keys() - dict(first).keys(), key=lambda name: zlib.crc32(name.encode()))
    return [named[name]._replace(rows=rows) for name, rows in first] + [
        named[name] for name in others[:5]
    ]


REGRESSION = _tables(
    BLEND_REGRESSION,
    [
        ("concrete", None),
        ("airfoil", None),
        ("Computers", 2000),
        ("Computers", None),
        ("diamonds", 20_000),
        ("casp", 20_000),
    ],
)
CLASSIFICATION = _tables(
    BLEND_CLASSIFICATION,
    [("vehicle", None), ("phoneme", 2000), ("contraceptive", None), ("satimage", None)],
)


class Rows(NamedTuple):
    X: Floats
    X_new: Floats
    y: Any
    y_new: Any

    @property
    def classify(self) -> bool:
        return bool(self.y.dtype.kind == "i")

    @property
    def result(self) -> Path:
        """Where AutoGluon's predictions and the processor time of its fit are kept."""
        return RESULTS / f"{joblib.hash([np.ascontiguousarray(part) for part in self])}.npz"


def rows(table: Table | File, seed: int, classify: bool) -> Rows:
    X, y = table.load()
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    return Rows(*train_test_split(X, y, random_state=seed, stratify=y if classify else None))


def run_autogluon(python: str, splits: list[Rows]) -> None:
    """Fits it on those of the splits that have no result yet."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        missing = {Path(folder, own.result.name): own for own in splits if not own.result.exists()}
        for path, data in missing.items():
            np.savez(path, X=data.X, y=data.y, X_new=data.X_new, classify=data.classify)
        command = [python, HERE / "automl_worker.py", RESULTS, *missing]
        subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def compare(tables: list[Table | File], classify: bool) -> Lines:
    splits = [[rows(table, seed, classify) for seed in SEEDS] for table in tables]
    if python := os.environ.get("AUTOGLUON_PYTHON"):
        run_autogluon(python, [data for of_table in splits for data in of_table])
    measure = "Log loss" if classify else "RMSE"
    yield "Table", "Rows", measure, "By seed", "AutoGluon's processor time over ours"
    means = []
    for table, of_table in zip(tables, splits, strict=True):
        found = [_ratios(data, seed) for seed, data in enumerate(of_table) if data.result.exists()]
        if not found:
            raise SystemExit(f"AutoGluon has no result for {table.name}: set AUTOGLUON_PYTHON")
        means.append(gmean(found))
        size = len(of_table[0].y) + len(of_table[0].y_new)
        each = ", ".join(f"{error:.3f}" for error, _ in found)
        yield table.name, f"{size:,}", f"{means[-1][0]:.3f}", each, f"{means[-1][1]:.0f}"
    for name, summary in ("Geometric mean", gmean), ("Median", np.median), ("Largest", np.max):
        error, cost = summary(means, axis=0)
        yield f"**{name}**", "", f"{error:.3f}", "", f"{cost:.0f}"


def _ratios(data: Rows, seed: int) -> tuple[float, float]:
    """Our test loss over AutoGluon's, and its processor time over ours."""
    kind = LocalStackingClassifier if data.classify else LocalStackingRegressor
    with threadpool_limits(1):
        start = time.process_time()
        model: Any = kind(random_state=seed).fit(data.X, data.y)
        seconds = time.process_time() - start
    guess = (model.predict_proba if data.classify else model.predict)(data.X_new)
    loss = partial(log_loss if data.classify else rmse, data.y_new)
    with np.load(data.result) as theirs:
        return loss(guess) / loss(theirs["guess"]), float(theirs["seconds"]) / seconds


SECTIONS = {
    "autogluon-regression": partial(compare, REGRESSION, False),
    "autogluon-classification": partial(compare, CLASSIFICATION, True),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    # The first fit would pay for the imports.
    LocalStackingRegressor().fit(np.eye(10), np.arange(10))
    report.main("accuracy.md", SECTIONS, __doc__)
