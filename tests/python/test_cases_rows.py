"""Copies, weights, groups, rare classes, wild targets and the order of rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from cases import STACK, Untouchable, answers, friedman_frame, rmse, small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import mixcobra
from mixcobra.core import SklearnEstimator, StandardizedClassifier

ALL, TARGETS = friedman_frame(700)
F, Y, NEW, Y_NEW = ALL[:300], TARGETS[:300], ALL[300:], TARGETS[300:]
ROWS = np.arange(300)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("copies", [np.repeat(ROWS, 4), np.tile(ROWS, 4)])
def test_copies_give_what_each_row_once_gives(kind, copies):
    model = quick(kind)
    y = target_for(model, Y)
    expected = outputs(model.fit(F, y), NEW)
    found = outputs(model.fit(F.iloc[copies], y[copies]), NEW)
    assert len(model.set_aside_["copies"]) == 900
    assert rmse(found, expected) < 0.1 * expected.std()
    if kind in REGRESSORS:
        low, high = model.predict_interval(NEW).T
        assert np.mean((low <= Y_NEW) & (high >= Y_NEW)) > 0.84


@pytest.mark.parametrize("settings", [{}, {"cross_fit": KFold(3), "cv": KFold(3)}])
def test_copies_never_train_for_each_other_whatever_their_identifiers(settings):
    copies = np.r_[ROWS, ROWS[:150], ROWS[:20]]
    X, noise = F.iloc[copies].assign(id=[f"u{row}" for row in range(470)]), problem(300)[0][:, 0]
    model = quick(estimators=["decision_tree_regressor"], **settings).fit(X, noise[copies])
    assert not np.isclose(model.pred_l_[:, 0], model.y_l_).any()
    assert model.optimization_outputs_["score"] > 0.8 * noise.var()


def test_a_voter_that_copies_a_training_row_is_not_trained_on():
    X, y = pd.concat([NEW, F[:100]]), np.r_[Y_NEW, Y[:100]]
    model = quick(estimators=["decision_tree_regressor"]).fit(X, y, X_l=F, y_l=Y)
    assert not np.isclose(model.pred_l_[:, 0], Y).any()


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(("levels", "columns"), [(3, 2), (2, 8), (10, 3), (40, 1)])
def test_rows_that_repeat_by_nature_stay(noise, levels, columns):
    random = np.random.default_rng(0)
    X = random.integers(0, levels, (2000, columns))
    # Columns that follow from others do not make a repeat any less natural.
    X, y = (
        np.c_[X, X**2][:, : columns + 2 * noise],
        X.sum(axis=1) + noise * random.integers(0, 2, 2000),
    )
    model = quick(alpha_list=[1], beta_list=[1], max_iter=300).fit(
        X, y, pred_features=y[:, None] + 0.5
    )
    assert len(model.set_aside_["copies"]) == 0


def test_copies_in_a_discrete_table_show_by_their_targets():
    X, copies = (F > 0.5).to_numpy(), np.tile(ROWS, 3)
    assert len(quick().fit(X[copies], Y[copies]).set_aside_["copies"]) == 600


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("wild", [1e4, -1e3])
def test_one_wild_target_does_no_harm(kind, wild):
    model = quick(kind)
    clean = rmse(model.fit(F, Y).predict(NEW), Y_NEW)
    for row in (3, 4):
        model.fit(F, np.where(row == ROWS, wild, Y))
        assert list(model.set_aside_["wild"]) == [row]
        assert rmse(model.predict(NEW), Y_NEW) < 1.1 * clean


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_one_wild_input_does_not_squash_its_column(kind):
    model, spoiled = small_defaults(kind), F.assign(d=F["d"].mask(ROWS == 3, 99999))
    y = target_for(model, TARGETS)
    clean = model.fit(F, y[:300], sample_weight=ROWS != 3).score(NEW, y[300:])
    assert model.fit(spoiled, y[:300]).score(NEW, y[300:]) == pytest.approx(clean)


def test_real_tails_stay():
    X, _, P = problem(1000)
    model = quick(mixcobra.GradientCOBRA, max_iter=1)
    for seed in range(10):
        random = np.random.default_rng(seed)
        claims = np.where(random.uniform(size=1000) < 0.02, 1000, 0)
        tails = random.lognormal(0, 2, 1000), random.pareto(1.2, 1000), random.standard_t(2, 1000)
        for y in (*tails, claims, claims + X[:, 0], 1000 * (np.arange(1000) == seed)):
            assert len(model.fit(X, y, pred_features=P).set_aside_["wild"]) == 0
    flag = np.arange(1000) < 3
    assert (
        len(model.fit(np.c_[X, flag], X[:, 0] + 1e4 * flag, pred_features=P).set_aside_["wild"])
        == 0
    )


NESTED = [
    VotingRegressor([("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3))]),
    VotingRegressor([("scaled", make_pipeline(StandardScaler(), Ridge()))]),
    StackingRegressor([("ridge", Ridge())], cv=2),
    BaggingRegressor(Ridge(), 3),
    TransformedTargetRegressor(make_pipeline(StandardScaler(), RidgeCV())),
    GridSearchCV(make_pipeline(Ridge()), {"ridge__alpha": [1]}, cv=2, scoring="r2"),
    GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, scoring=["r2"], refit="r2"),
    make_pipeline(StandardScaler(), AdaBoostRegressor(Ridge(), n_estimators=1)),
    LassoCV(cv=2),
    SklearnEstimator(Ridge),
]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("base", NESTED, ids=lambda model: type(model).__name__)
def test_weights_reach_nested_models(base, routing):
    # These weights are too large for their rows to be left out.
    wrong, before = ROWS % 2 == 0, repr(base)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = quick(estimators=[base], max_iter=2)
        model.fit(F, Y + 20 * wrong, sample_weight=np.where(wrong, 0.05, 1))
    assert np.mean(model.estimators_[0].predict(NEW) - Y_NEW) < 3
    assert repr(base) == before


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("light", [1e-6, 1e-3])
def test_no_model_learns_from_rows_that_count_for_nothing(kind, light):
    voting = VotingRegressor([("ridge", Ridge()), ("near", KNeighborsRegressor())])
    model, wrong = quick(kind, estimators=[voting, "k_neighbors_regressor"]), ROWS % 2 == 0
    clean = rmse(model.fit(F, Y, sample_weight=1.0 - wrong).predict(NEW), Y_NEW)
    model.fit(F, Y + 40 * wrong, sample_weight=np.where(wrong, light, 1))
    assert rmse(model.predict(NEW), Y_NEW) < 1.1 * clean


class Spy(RegressorMixin, BaseEstimator):
    def fit(self, X, y, offset=None, note=None):
        self.rows_, self.offset_, self.note_ = X.index, offset, note
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize("routing", [False, True])
def test_other_fit_parameters_follow_their_rows(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = quick(estimators=[Spy(), make_pipeline(Spy()), "ridge"])
        model.fit(F, Y, offset=ROWS * 2, note="hello", sample_weight=1 + ROWS % 2)
        with pytest.raises(TypeError, match="'ofset', which no base model takes"):
            model.fit(F, Y, ofset=ROWS)
    for spy in (model.estimators_[0], model.estimators_[1][-1]):
        assert_array_equal(spy.offset_, spy.rows_ * 2)
        assert spy.note_ == "hello"


def test_a_base_models_request_is_heard_outside():
    with sklearn.config_context(enable_metadata_routing=True):
        model = quick(estimators=[Spy().set_fit_request(offset="shift")])
        found = cross_validate(model, F, Y, cv=2, params={"shift": ROWS}, return_estimator=True)
    spy = found["estimator"][0].estimators_[0]
    assert_array_equal(spy.offset_, spy.rows_)


class Sites(GroupKFold):
    def split(self, X, y=None, groups=None):
        assert_array_equal(groups, [f"site {row // 10}" for row in X.index])
        return super().split(X, y, groups)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", [MIX, STACK])
def test_a_search_over_groups_gets_those_of_its_rows(kind, routing):
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=Sites(2))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = quick(kind, estimators=[search, make_pipeline(clone(search)), LinearRegression()])
        model.fit(F, Y, groups=[f"site {row // 10}" for row in ROWS], sample_weight=1 + ROWS % 3)
    assert model.estimators_[0].n_splits_ == model.estimators_[1][-1].n_splits_ == 2


def test_a_sample_of_a_large_table_ignores_its_order_and_keeps_rare_classes():
    flag = np.arange(60_000) % 2
    X = np.c_[flag, np.random.default_rng(0).normal(size=60_000)]
    found = mixcobra.LandmarkRidge(10, 0).fit(X, 5.0 * flag).predict(X[:100])
    assert rmse(found, 5 * flag[:100]) < 0.5
    y = np.where(np.arange(60_000) == 777, 2, flag)
    tree = sklearn.tree.DecisionTreeClassifier()
    assert list(StandardizedClassifier(tree, 100, random_state=0).fit(X, y).classes_) == [0, 1, 2]


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("common", [1, 2])
def test_a_class_of_one_row_survives_cross_fitting(kind, common):
    y = np.where(ROWS == 7, "rare", np.where((Y > 14) | (common == 1), "top", "low"))
    model = small_defaults(kind, cross_fit=3).fit(F, y)
    shares = model.predict_proba(NEW)
    assert shares.shape == (400, common + 1)
    assert_allclose(shares.sum(axis=1), 1)
    assert shares[:, list(model.classes_).index("rare")].mean() < 0.05


def test_boosting_takes_a_class_of_one_row_in_a_large_table():
    X, signal, _ = problem(10_500)
    y = np.where(np.arange(10_500) == 7, 2, signal > 0)
    models = [("hist_gradient_boosting_classifier", {"max_iter": 2})]
    model = quick(mixcobra.MixCOBRAClassifier, estimators=models, max_iter=2)
    assert model.fit(X, y, X_l=X[:50] + 0.1, y_l=y[:50]).predict_proba(X[:2]).shape == (2, 3)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "pred_features"])
def test_a_reordered_index_is_named(kind, name):
    model = quick(kind, estimators=[Untouchable()])
    y = pd.Series(target_for(model, Y))
    parts = {
        "y": y,
        "sample_weight": y + 9,
        "groups": pd.Series(ROWS),
        "pred_features": y.to_frame(),
    }
    with pytest.raises(ValueError, match=f"index of {name} is a reordering of that of X"):
        model.fit(F, **{"y": y} | {name: parts[name][::-1]})


def test_the_index_is_checked_at_predict_and_in_lists_but_may_be_another():
    P = pd.DataFrame({"p": Y + 1, "q": Y * 0.9})
    model = quick().fit(F.set_axis(ROWS + 1000), pd.Series(Y), pred_features=P)
    for given in (P[::-1], [P["p"], P["q"][::-1]], {"p": P["p"], "q": P["q"][::-1]}):
        with pytest.raises(ValueError, match="index of pred_X"):
            model.predict(F, given)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_scale_of_the_weights_never_matters(kind):
    weights = np.random.default_rng(0).uniform(0.2, 2, 300)
    models = ["svc", "decision_tree_classifier"] if kind in CLASSIFIERS else ["ridge", "svr"]
    found = [
        answers(kind, F, Y, NEW, {"estimators": models}, sample_weight=own)
        for own in (weights, weights / weights.sum(), weights * 1e9)
    ]
    assert_allclose(found[1:], [found[0]] * 2, atol=1e-5)
