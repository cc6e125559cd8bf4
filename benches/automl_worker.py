"""Fits AutoGluon on one core. It runs in AutoGluon's own environment, as `automl.py` asks.

Usage: python automl_worker.py FOLDER SPLIT.npz ...
"""

import importlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

MODELS = {
    "GBM": [{}, {"extra_trees": True, "ag_args": {"name_suffix": "XT"}}],
    "CAT": {"iterations": 1000},
    "XGB": {},
    "RF": {"n_estimators": 150},
    "XT": {"n_estimators": 150},
    "NN_TORCH": {"num_epochs": 40},
}


def fit(source: Path, target: Path) -> None:
    data = np.load(source)
    train, test = (pd.DataFrame(data[name]).add_prefix("x") for name in ("X", "X_new"))
    classes = len(np.unique(data["y"])) if data["classify"] else 0
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        predictor = TabularPredictor(
            "y",
            problem_type={0: "regression", 2: "binary"}.get(classes, "multiclass"),
            eval_metric="log_loss" if classes else "root_mean_squared_error",
            path=folder,
            verbosity=0,
            # By default, it drops the classes of fewer than ten rows.
            learner_kwargs={"label_count_threshold": 1},
        ).fit(
            train.assign(y=data["y"]),
            hyperparameters=MODELS,
            num_bag_folds=5,
            num_stack_levels=0,
            num_cpus=1,
            num_gpus=0,
            raise_on_model_failure=True,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        seconds = time.process_time() - start
        guess = predictor.predict_proba(test) if classes else predictor.predict(test)
        models = predictor.model_names()
    np.savez(target, guess=guess.to_numpy(np.float64), seconds=seconds, models=models)


if __name__ == "__main__":
    # AutoGluon would import these during its first fit, on the clock.
    for library in ("catboost", "lightgbm", "torch._dynamo", "xgboost"):
        importlib.import_module(library)
    folder, *splits = map(Path, sys.argv[1:])
    for split in splits:
        fit(split, folder / split.name)
