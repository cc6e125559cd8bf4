"""Compares scores and predictions with kfc-procedure's, and records its numbers for the tests."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import kfc_procedure.cobra as kfc
import numpy as np
from sklearn.datasets import load_diabetes

import mixcobra

RECORD = Path(__file__).parents[1] / "tests" / "fixtures" / "kfc_procedure.json"
COMMON = {
    "estimators": ["ridge", "lasso", "k_neighbors_regressor"],
    "random_state": 3,
    "optimizer_params": {"show_process": False},
}
GRID = {"alpha_list": [0.05, 0.4, 1.5], "beta_list": [0.05, 0.3, 0.8]}
FOREST = {"estimators": None, "estimators_params": {"random_forest_regressor": {"random_state": 1}}}
#: A name, the class, its settings, and the arguments of fit.
CASES: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
    ("plain", "MixCOBRARegressor", GRID, {}),
    (
        "cauchy manhattan mae",
        "MixCOBRARegressor",
        GRID | {"kernel": "cauchy", "distance": "l1", "loss": "mae"},
        {},
    ),
    (
        "minkowski huber",
        "MixCOBRARegressor",
        GRID | {"kernel": "reverse_cosh", "distance": "lp", "loss": "huber"},
        {},
    ),
    (
        "constants and ratio",
        "MixCOBRARegressor",
        GRID | {"norm_constant_x": 2, "norm_constant_y": 20, "n_cv": 3},
        {"split_ratio": 0.3},
    ),
    ("gradient", "GradientCOBRA", {"bandwidth_list": [0.1, 1, 3], "n_jobs": 1}, {}),
    (
        "as predictions",
        "GradientCOBRA",
        {"bandwidth_list": [10, 300, 3000]},
        {"as_predictions": True},
    ),
    ("default models", "MixCOBRARegressor", GRID | FOREST, {}),
]


def main() -> None:
    X, y = load_diabetes(return_X_y=True)
    records = []
    for name, kind, settings, arguments in CASES:
        settings = COMMON | settings
        models = (
            getattr(kfc, kind)(**settings),
            getattr(mixcobra, kind)(**settings, normalizer="max_abs"),
        )
        theirs, ours = (
            (
                model.fit(X[:400], y[:400], **arguments)
                .optimization_outputs_["history"]["score"]
                .tolist(),
                model.predict(X[400:410]).tolist(),
            )
            for model in models
        )
        gaps = [np.abs(np.divide(a, b) - 1).max() for a, b in zip(ours, theirs, strict=True)]
        print(f"{name}: scores differ by {gaps[0]:.1e}, predictions by {gaps[1]:.1e}")
        # A forest's numbers change with scikit-learn's version.
        if settings["estimators"] is not None:
            records.append(
                {
                    "name": name,
                    "class": kind,
                    "settings": settings,
                    "fit": arguments,
                    "scores": theirs[0],
                    "predictions": theirs[1],
                }
            )
    if "--write" in sys.argv:
        RECORD.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
