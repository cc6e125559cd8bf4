"""Programs written for kfc-procedure give its numbers. `benches/parity.py` records them."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import MIX, scores
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import mixcobra

RECORDS = json.loads((Path(__file__).parents[1] / "fixtures" / "kfc_procedure.json").read_text())


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])
def test_the_published_normalisation_gives_kfc_procedures_numbers(record):
    X, y = load_diabetes(return_X_y=True)
    model = getattr(mixcobra, record["class"])(**record["settings"], normalizer="max_abs")
    model.fit(X[:400], y[:400], **record["fit"])
    assert_allclose(scores(model), record["scores"], rtol=1e-6)
    assert_allclose(model.predict(X[400:410]), record["predictions"], rtol=1e-6)


def test_the_fitted_attributes_reproduce_a_prediction(friedman):
    X, y, X_new, _ = friedman
    model = MIX(["ridge", "svr"], normalizer="max_abs", max_iter=10, random_state=0).fit(X, y)
    assert model.normalize_constant_x_ == pytest.approx(5 / (2 * X.max()))
    assert model.normalize_constant_y_ == pytest.approx(50 / (2 * y.max()))
    assert model.distance_matrix_x_.shape == model.distance_matrix_y_.shape == (150, 150)
    assert model.global_mean_ == pytest.approx(model.y_l_.mean())
    predictions = np.column_stack([base.predict(X_new) for base in model.estimators_])
    inputs = model.distance_.matrix(X_new * model.normalize_constant_x_, model.X_l_norm_)
    outputs = model.distance_.matrix(predictions * model.normalize_constant_y_, model.Y_l_norm_)
    weights = model.kernel_(model.adapter_.transform(inputs, outputs))
    by_hand = model.aggregator_.aggregate_matrix(
        values=model.y_l_, weights=weights, fallback=model.global_mean_
    )
    assert_allclose(model.predict(X_new), by_hand)
    assert list(model.optimization_outputs_["history"]) == ["iter", "score", "alpha", "beta"]


def test_a_classifiers_attributes_reproduce_its_probabilities(iris):
    X, y = iris
    model = mixcobra.CombinedClassifier(aggregator="weighted_vote", random_state=0).fit(X, y)
    weights = model.kernel_(model.adapter_.transform(model.distance_matrix_))[0]
    shares = model.aggregator_.aggregate_proba(
        values=model.y_l_, weights=weights, classes=model.classes_
    )
    assert_allclose(model.predict_proba(model.X_l_[:1])[0], shares)
    assert model.aggregator_.aggregate(model.y_l_, weights) == model.predict(model.X_l_[:1])[0]
    assert model.global_majority_class_ == 0


@pytest.mark.parametrize(
    "settings",
    [
        {
            "estimators": ["ridge", "k_neighbors_regressor"],
            "estimators_params": {"k_neighbors_regressor": {"n_neighbors": 7}},
        },
        {"estimators": [("ridge", {"alpha": 0.5}), "ridge", " SVR "]},
        {"one_parameter": True, "alpha_list": np.linspace(0.01, 5, 50)},
        {"opt_method": "grad", "optimizer": "grad", "learning_rate": 0.01, "max_iter": 300},
        {"n_jobs": -1, "alpha_list": np.linspace(0.1, 2, 20), "beta_list": np.linspace(0.1, 2, 20)},
    ],
)
def test_its_documented_settings_work(settings, friedman):
    X, y, X_new, y_new = friedman
    assert MIX(random_state=42, **settings).fit(X, y).score(X_new, y_new) > 0.75


def test_explicit_rows_and_a_matrix_of_predictions(friedman):
    X, y, X_l, y_l = friedman
    model = MIX(["ridge", "svr"], max_iter=20, random_state=0).fit(X, y, X_l=X_l, y_l=y_l)
    assert (len(model.y_k_), len(model.y_l_)) == (300, 100)
    direct = mixcobra.GradientCOBRA(["ridge", "svr"], random_state=0).fit(X, y, X_l, y_l)
    given = mixcobra.GradientCOBRA(random_state=0).fit(model.pred_l_, y_l, as_predictions=True)
    assert_allclose(given.predict(model.pred_l_), direct.predict(X_l))
    assert (
        MIX(max_iter=20).fit(model.pred_l_, y_l, as_predictions=True).score(model.pred_l_, y_l)
        > 0.75
    )
