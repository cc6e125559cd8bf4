"""Base models of other libraries, frozen ones, and predictions in every form."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import STACK, Untouchable, friedman_frame, small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import RepeatedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mixcobra
from mixcobra.core import OverlapSplitter

F, Y = friedman_frame(600)
PETS = np.where(Y > 14, "dog", "cat")
X, SIGNAL, P = problem(200)


class Numbered(GaussianNB):
    """Like XGBoost's classifier, it takes only the labels 0, 1, ..."""

    def fit(self, X, y):
        if list(np.unique(y)) != list(range(len(set(y)))):
            raise ValueError("Invalid classes inferred from unique values of `y`")
        return super().fit(X, y)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_model_that_needs_numbers_and_one_that_names_the_labels_both_work(kind):
    weighted = LogisticRegression(class_weight={"cat": 9, "dog": 1})
    model = quick(kind, estimators=[Numbered(), weighted]).fit(F, PETS)
    assert model.score(F, PETS) > 0.75
    assert set(model.estimators_[0].predict(F)) == {"cat", "dog"}
    assert_allclose(model.estimators_[1].coef_, clone(weighted).fit(model.X_k_, model.y_k_).coef_)


def test_xgboost_takes_any_labels():
    xgboost = pytest.importorskip("xgboost")
    labels = np.where(F.index == 5, "ant", PETS)
    booster = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
    model = quick(mixcobra.MixCOBRAClassifier, estimators=[booster], cross_fit=3)
    assert model.fit(F, labels, sample_weight=1 + F.index % 2).score(F, labels) > 0.8


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_frozen_model_that_memorised_the_rows_is_refused(kind):
    model = quick(kind)
    y = target_for(model, Y)
    trees = (ExtraTreesClassifier if kind in CLASSIFIERS else ExtraTreesRegressor)(
        10, random_state=0
    )
    model.set_params(estimators=[Untouchable(), ("trees", FrozenEstimator(trees.fit(F, y)))])
    with pytest.raises(ValueError, match="trees reproduce y, so they are not held out"):
        model.fit(F, y)


WHOLE = (F * 9).astype(int)


@pytest.mark.parametrize(
    ("memoriser", "table"),
    [
        (DecisionTreeRegressor(), F.to_numpy()[:, :1]),
        (RandomForestRegressor(10, random_state=0), F),
        (make_pipeline(OneHotEncoder(), ExtraTreesRegressor(3)), WHOLE.astype(str)),
        (KNeighborsRegressor(weights="distance"), F.to_numpy()),
        (KNeighborsRegressor(weights="distance"), F.assign(e=WHOLE["e"])),
        (KNeighborsRegressor(weights="distance"), pl.DataFrame(F.to_dict("list"))),
    ],
)
def test_other_memorisers_are_refused_unless_they_saw_other_rows(memoriser, table):
    frozen = FrozenEstimator(clone(memoriser).fit(table[:300], Y[:300]))
    model = quick(estimators=[frozen], max_iter=2)
    with pytest.raises(ValueError, match="not held out"):
        model.fit(table[:300], Y[:300])
    assert len(model.fit(table[:300], Y[:300], X_l=table[300:], y_l=Y[300:]).y_l_) == 300


def test_an_exact_model_of_noise_free_data_is_not_refused():
    blobs, labels = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    a, b = F["a"], F["b"]
    grid = (F * 6).astype(int)
    for exact, table, y in [
        (LinearRegression(), F, 3 * a - b),
        (LinearRegression(), grid, 3 * grid["a"] - grid["b"]),
        (make_pipeline(PolynomialFeatures(3), LinearRegression()), F, a**3 - a * b),
        (DecisionTreeRegressor(), F, 1.0 * (a > 0.5) + 2 * (b > 0.3)),
        (DecisionTreeRegressor(), grid, grid["a"] * grid["b"]),
        (DecisionTreeClassifier(), F, a > 0.5),
        (LogisticRegression(), blobs, labels),
        (ExtraTreesClassifier(10, random_state=0), blobs, labels),
    ]:
        frozen = FrozenEstimator(exact.fit(table[:300], y[:300]))
        kind = mixcobra.MixCOBRAClassifier if hasattr(exact, "classes_") else MIX
        assert quick(kind, estimators=[frozen]).fit(table[300:], y[300:]).score(table, y) > 0.9


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_frozen_classifier_may_know_a_class_more(kind):
    wider = np.where(Y[:300] > 21, "elk", PETS[:300])
    frozen = FrozenEstimator(
        DecisionTreeClassifier(max_depth=4, random_state=0).fit(F[:300], wider)
    )
    model = quick(kind, estimators=[frozen]).fit(F[300:], PETS[300:])
    assert list(model.classes_) == ["cat", "dog"]
    assert model.score(F[300:], PETS[300:]) > 0.7
    with pytest.raises(ValueError, match="knows none of y's classes"):
        model.fit(F[300:], Y[300:] > 14)


def test_the_same_forest_twice_gets_two_seeds():
    forest = RandomForestRegressor(3)
    first, again = (quick(estimators=[forest, forest]).fit(F, Y).pred_l_ for _ in range(2))
    assert_array_equal(first, again)
    assert not np.allclose(first[:, 0], first[:, 1])
    assert forest.random_state is None


def forms(given):
    """The same predictions, of shape (rows, models) or (rows, models, each), in other forms."""
    by_model = list(np.swapaxes(given, 0, 1))
    flat = given.reshape(len(given), -1)
    return [
        by_model,
        dict(zip("pqr", by_model, strict=True)),
        flat,
        flat.tolist(),
        pd.DataFrame(flat),
    ]


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("as_predictions", [False, True])
def test_predictions_may_come_in_any_form(kind, as_predictions):
    model, given = quick(kind), P
    y = target_for(model, SIGNAL)
    if kind is mixcobra.CombinedClassifier:
        given = target_for(model, P)
    elif kind in CLASSIFIERS:
        odds = np.exp(-((P[:, :, None] - [-1, 0, 1]) ** 2))
        given = odds / odds.sum(axis=2, keepdims=True)

    def found(own, new):
        if as_predictions:
            return outputs(model.fit(own, y, as_predictions=True), new)
        return outputs(model.fit(X, y, pred_features=own), X[:3], new)

    expected = found(given, given[:3])
    # As many queries as models: only the form tells which is which.
    for own, new in zip(forms(given), forms(given[:3]), strict=True):
        assert_allclose(found(own, new), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_model_may_have_no_answer_for_some_rows(kind):
    model = quick(kind)
    y, given = target_for(model, SIGNAL), target_for(model, P).astype(float)
    gaps = np.where(np.random.default_rng(0).uniform(size=P.shape) < 0.1, np.nan, given)
    whole = outputs(model.fit(X, y, pred_features=given), X, given)
    found = outputs(model.fit(X, y, pred_features=gaps), X, pd.DataFrame(gaps).convert_dtypes())
    assert np.corrcoef(found.ravel(), whole.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_one_column_of_chances_for_each_model_is_read_as_probabilities(kind):
    chances, y, model = 1 / (1 + np.exp(-3 * P)), np.where(SIGNAL > 0, "yes", "no"), quick(kind)
    try:
        model.fit(chances[:140], y[:140], as_predictions=True)
    except ValueError as error:
        assert kind is mixcobra.CombinedClassifier
        assert "MixCOBRAClassifier" in str(error)  # noqa: PT017
    else:
        assert model.score(chances[140:], y[140:]) > 0.8
        with pytest.raises(ValueError, match="from 0 to 1"):
            model.predict(P)


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_repeated_cross_fitting_averages_a_rows_predictions(kind):
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    model, splits = (
        quick(kind, estimators=["ridge"], cross_fit=folds).fit(X, SIGNAL),
        [*folds.split(X)],
    )
    each = [cross_val_predict(Ridge(), X, SIGNAL, cv=splits[start : start + 3]) for start in (0, 3)]
    assert_allclose(model.pred_l_[:, 0], np.mean(each, axis=0))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_several_outputs_suit_models_that_take_one(kind):
    y = np.c_[SIGNAL, 1000 * X[:, 2]]
    for model in (quick(kind, estimators=[SVR(), "ridge"]), small_defaults(kind)):
        assert model.fit(X, y, sample_weight=1 + np.arange(200) % 2).score(X, y) > 0.65
        assert model.pred_l_.shape[1] == 2 * len(model.estimators_)


def test_probabilities_read_as_text_are_not_taken_for_labels():
    chances, model = 1 / (1 + np.exp(-3 * P)), quick(mixcobra.MixCOBRAClassifier)
    expected = model.fit(X, SIGNAL > 0, pred_features=chances).predict_proba(X, chances)
    text = pd.DataFrame(chances).map(repr)
    assert_array_equal(
        model.fit(X, SIGNAL > 0, pred_features=text).predict_proba(X, text), expected
    )


def test_a_bad_split_is_refused_at_once():
    with pytest.raises(ValueError, match="split_ratio"):
        OverlapSplitter(split_ratio=1.2)


def test_a_group_of_x_l_keeps_its_label_in_partial_fit():
    def held_out(later_labels):
        model = quick(STACK, estimators=["ridge"])
        groups = np.r_[np.full(60, 99), 50 + np.arange(100) % 20]
        model.fit(X[:60], SIGNAL[:60], X_l=X[60:160], y_l=SIGNAL[60:160], groups=groups)
        later = problem(200, 1)
        model.partial_fit(*later[:2], groups=later_labels + np.arange(200) % 20)
        return model.held_out_predictions_.to_numpy()

    assert not np.array_equal(held_out(50), held_out(500))
