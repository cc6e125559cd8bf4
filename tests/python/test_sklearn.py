"""What a scikit-learn user expects."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from cases import small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, MIX, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor, StackingRegressor, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixcobra
from mixcobra.core import ExponentialKernel

RANDOM_SPLIT = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "repeated rows are split and folded differently from weighted ones",
)


def named(kind):
    """Base models that take sparse input, and are quick on the checks' tiny tables."""
    classifying = kind in CLASSIFIERS
    return quick(
        kind,
        estimators=["logistic_regression", "decision_tree_classifier"]
        if classifying
        else ["ridge", "decision_tree_regressor"],
    )


def built(kind):
    """An estimator object that refuses NaN, and for classes sparse input too."""
    return quick(kind, estimators=[GaussianNB() if kind in CLASSIFIERS else Ridge()])


@parametrize_with_checks(
    [make(kind) for make in (named, built) for kind in ESTIMATORS]
    + [small_defaults(kind) for kind in (MIX, mixcobra.CombinedClassifier)],
    expected_failed_checks=lambda _: RANDOM_SPLIT,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("models", "nan", "takes_sparse"),
    [
        (None, True, True),
        (["ridge", "gaussian_process_regressor"], True, False),
        (["ridge", Ridge()], False, True),
        ([("dropped", "drop"), RandomForestRegressor(2)], True, True),
        ([make_pipeline(StandardScaler(), Ridge())], False, False),
        ([make_pipeline(SimpleImputer(), Ridge())], True, True),
        ([GridSearchCV(make_pipeline(SimpleImputer(), Ridge()), {}, cv=2)], True, True),
    ],
)
def test_the_tags_say_what_the_base_models_take(models, nan, takes_sparse):
    model = quick(mixcobra.GradientCOBRA, estimators=models)
    tags, (X, y, _) = get_tags(model).input_tags, problem(30)
    assert (tags.allow_nan, tags.sparse) == (nan, takes_sparse)
    for table, taken in [(np.where(X > 1, np.nan, X), nan), (sparse.csr_array(X), takes_sparse)]:
        with nullcontext() if taken else pytest.raises((TypeError, ValueError), match="base model"):
            model.fit(table, y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_defaults_learn(kind, friedman):
    X, y, X_new, y_new = friedman
    model = kind(random_state=0)
    targets = target_for(model, np.r_[y, y_new])
    assert model.fit(X, targets[:300]).score(X_new, targets[300:]) > 0.7


def test_grid_search_reaches_nested_parameters(friedman):
    X, y, _, _ = friedman
    model = quick(
        estimators=["ridge", ("forest", RandomForestRegressor(5))], kernel=ExponentialKernel()
    )
    grid = {
        "mix__ridge__alpha": [0.1, 1e6],
        "mix__forest__max_depth": [3],
        "mix__kernel__exponent": [0.5],
    }
    search = GridSearchCV(
        sklearn.pipeline.Pipeline([("scale", StandardScaler()), ("mix", model)]), grid, cv=2
    ).fit(X, y)
    best = search.best_estimator_[-1]
    assert best.named_estimators_.ridge.alpha == best.get_params()["ridge__alpha"]
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert best.named_estimators_.forest.max_depth == 3
    assert best.kernel_.exponent == 0.5
    assert model.estimators_params is None


def test_set_params_changes_replaces_and_drops_default_models(friedman):
    model = MIX(max_iter=5).set_params(
        random_forest_regressor__n_estimators=3, svr="drop", lasso=Ridge(7)
    )
    models = clone(model).fit(*friedman[:2]).named_estimators_
    assert len(models.random_forest_regressor.estimator_) == 3
    assert models.lasso.alpha == 7
    assert "svr" not in models
    with pytest.raises(ValueError, match="rigde"):
        model.set_params(rigde__alpha=1)
    with pytest.raises(ValueError, match="alhpa"):
        model.set_params(ridge__alhpa=1)


def test_it_serves_inside_voting_and_stacking(friedman, iris):
    X, y, X_new, y_new = friedman
    stack = StackingRegressor([("mix", quick()), ("cobra", quick(mixcobra.COBRARegressor))], cv=3)
    assert stack.fit(X, y).score(X_new, y_new) > 0.7
    vote = VotingClassifier([(kind.__name__, quick(kind)) for kind in CLASSIFIERS], voting="soft")
    assert vote.fit(*iris).score(*iris) > 0.9


def test_metadata_is_routed_to_it(friedman):
    X, y, _, _ = friedman
    weights, groups = np.linspace(1, 9, 300), np.arange(300) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            quick()
            .set_fit_request(sample_weight=True, groups=True)
            .set_score_request(sample_weight=False)
        )
        params = {"sample_weight": weights, "groups": groups}
        result = cross_validate(
            model, X, y, cv=GroupKFold(2), params=params, return_estimator=True, return_indices=True
        )
    rows = result["indices"]["train"][0]
    direct = quick().fit(X[rows], y[rows], sample_weight=weights[rows], groups=groups[rows])
    assert_array_equal(result["estimator"][0].predict(X), direct.predict(X))


def test_a_base_model_may_decline_routed_weights(friedman):
    X, y, _, _ = friedman
    with sklearn.config_context(enable_metadata_routing=True):
        models = [
            ("no", Ridge().set_fit_request(sample_weight=False)),
            ("yes", Ridge().set_fit_request(sample_weight=True)),
        ]
        model = quick(estimators=models).fit(X, y, sample_weight=np.linspace(1, 9, 300))
    plain = Ridge().fit(model.X_k_, model.y_k_).coef_
    assert_allclose(model.named_estimators_.no.coef_, plain)
    assert not np.allclose(model.named_estimators_.yes.coef_, plain)


def test_weights_reach_base_models_and_pipelines(friedman):
    X, y, X_new, y_new = friedman
    weights = np.linspace(1, 9, 300)
    model = quick(estimators=["ridge", make_pipeline(StandardScaler(), LinearRegression())])
    model.fit(X, y, X_l=X_new, y_l=y_new, sample_weight=weights)
    for found, reference in zip(model.estimators_, [Ridge(), LinearRegression()], strict=True):
        assert_allclose(found.predict(X), reference.fit(X, y, weights / weights.mean()).predict(X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_rows_of_zero_weight_have_no_say(kind, friedman):
    X, y, X_new, _ = friedman
    model, weights = quick(kind), 1.0 * (np.arange(300) % 4 > 0)
    y = target_for(model, y)
    expected = outputs(model.fit(X, y, sample_weight=weights), X_new)
    spoiled = np.where(weights[:, None] > 0, X, 1e3)
    assert_allclose(
        outputs(
            model.fit(
                spoiled,
                y if kind in CLASSIFIERS else y + 1e4 * (1 - weights),
                sample_weight=weights,
            ),
            X_new,
        ),
        expected,
        atol=1e-9,
    )


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_give_what_arrays_give(kind, library, friedman):
    X, y, X_new, _ = friedman
    model = quick(kind)
    y = target_for(model, y)
    expected = outputs(model.fit(X, y), X_new)
    train, new = (
        library.DataFrame(dict(zip("abcde", table.T, strict=True))) for table in (X, X_new)
    )
    assert_allclose(
        outputs(model.fit(train, library.Series(y)), new), expected, rtol=1e-7, atol=1e-12
    )
    assert list(model.feature_names_in_) == list("abcde")
    assert isinstance(model.X_k_, library.DataFrame)
    with pytest.raises(ValueError, match=r"feature names|has the columns"):
        model.predict(new[list("edcba")])


def test_prediction_only_estimators_take_sparse_input_and_documents(friedman):
    X, y, X_new, _ = friedman
    model = quick(mixcobra.GradientCOBRA, estimators=["svr", "k_neighbors_regressor"])
    assert_allclose(
        clone(model).fit(sparse.coo_array(X), y).predict(sparse.csc_matrix(X_new)),
        model.fit(X, y).predict(X_new),
    )
    with pytest.raises(TypeError, match="sparse"):
        quick().fit(sparse.csr_array(X), y)
    documents, moods = ["good day", "bad day", "so good", "so bad"] * 10, ["up", "down"] * 20
    reader = quick(
        mixcobra.CombinedClassifier,
        estimators=[make_pipeline(CountVectorizer(), LogisticRegression())],
    )
    assert list(reader.fit(documents, moods).predict(["good", "bad"])) == ["up", "down"]


def test_a_frozen_model_is_not_refitted(friedman):
    X, y, X_new, y_new = friedman
    ridge = Ridge().fit(X_new, y_new)
    model = quick(estimators=[FrozenEstimator(ridge)]).fit(X, y)
    assert_allclose(model.pred_l_[:, 0], ridge.predict(model.X_l_))


@pytest.mark.parametrize("cross_fit", [None, 3])
def test_n_jobs_changes_nothing(cross_fit):
    X, y, _ = problem(4100)
    serial, parallel = (
        quick(n_jobs=jobs, cross_fit=cross_fit, max_iter=2).fit(X, y) for jobs in (1, 2)
    )
    assert_array_equal(serial.predict(X), parallel.predict(X))
