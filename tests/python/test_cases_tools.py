"""Searches, scorers, tags and global settings: a tool means here what it means elsewhere."""

import functools
import inspect
import pickle
from typing import TYPE_CHECKING

import numpy as np
import pytest
import sklearn
from cases import STACK, small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, VotingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import mixcobra
from mixcobra.core.estimators import SklearnEstimator
from mixcobra.core.wrappers import StandardizedRegressor

if TYPE_CHECKING:
    from numpy.typing import NDArray

X, Y, P = problem(120)
WEIGHTS, GROUPS = np.resize([0.5, 1.5], 120), np.arange(120) // 6
CHANCES = 1 / (1 + np.exp(-2 * P))


def member(model, y=Y, kind=MIX, **arguments):
    """The model as an ensemble fits it on all of X."""
    new, new_y, _ = problem(40, 1)
    new_y = new_y if kind in REGRESSORS else new_y > 0
    if "groups" in arguments:
        arguments["groups"] = np.r_[arguments["groups"], 100 + np.arange(40)]
    ensemble = quick(kind, estimators=[model], max_iter=2)
    return ensemble.fit(X, y, X_l=new, y_l=new_y, **arguments).estimators_[0]


def plain_scorer(estimator, X, y):
    assert type(estimator) is Ridge
    return -np.abs(estimator.predict(X) - y).mean()


def weighted_scorer(estimator, X, y, sample_weight=None):
    return -np.average(np.abs(estimator.predict(X) - y), weights=sample_weight)


def unweighted_error(y_true, y_pred):
    return np.abs(y_true - y_pred).mean()


def fold_scores(candidate, scorer, fit_weights, score_weights):
    """A weighted 3-fold search's score of one candidate, by hand."""
    scores = []
    for train, test in sklearn.model_selection.KFold(3).split(X):
        fitted = clone(candidate).fit(X[train], Y[train], *[WEIGHTS[train]] * fit_weights)
        weights = {"sample_weight": WEIGHTS[test]} if score_weights else {}
        scores.append(metrics.get_scorer(scorer)(fitted, X[test], Y[test], **weights))
    return np.mean(scores)


@pytest.mark.parametrize(
    ("scoring", "weighted"),
    [
        ("neg_max_error", False),
        ("r2", True),
        (metrics.make_scorer(metrics.r2_score), True),
        (metrics.make_scorer(unweighted_error, greater_is_better=False), False),
        (plain_scorer, False),
        (weighted_scorer, True),
    ],
)
@pytest.mark.parametrize("several", [False, True])
def test_a_searchs_scorer_gets_weights_if_it_takes_them(scoring, weighted, several):
    settings = {"scoring": {"it": scoring, "other": "r2"}, "refit": "it"}
    search = GridSearchCV(
        Ridge(), {"alpha": [1e6, 1]}, cv=3, **settings if several else {"scoring": scoring}
    )
    found = member(search, sample_weight=WEIGHTS)
    assert found.best_params_ == {"alpha": 1}
    assert found.best_score_ == pytest.approx(fold_scores(Ridge(), scoring, True, weighted))
    assert_allclose(found.best_estimator_.coef_, Ridge().fit(X, Y, WEIGHTS).coef_)


@pytest.mark.parametrize("first", [Ridge(), KNeighborsRegressor()])
@pytest.mark.parametrize("routing", [False, True])
def test_a_grid_may_swap_in_steps_with_and_without_weights(first, routing):
    candidates = [DummyRegressor(), LinearRegression(), KNeighborsRegressor()]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", first)])
    grid = {"model": candidates, "scale": ["passthrough", MinMaxScaler()]}
    with sklearn.config_context(enable_metadata_routing=routing):
        found = member(GridSearchCV(pipeline, grid, cv=3), sample_weight=WEIGHTS)
    scores = found.cv_results_["mean_test_score"]
    expected = [fold_scores(own, "r2", own is not candidates[2], True) for own in candidates]
    assert_allclose(scores[::2], expected)
    assert np.isfinite(scores).all()
    assert type(found.estimator) is type(found.best_estimator_) is Pipeline
    assert b"mixcobra" not in pickle.dumps(found)


SWAPS = {"regressor": [DummyRegressor(), AdaBoostRegressor(n_estimators=3), Ridge()]}
SEARCH = GridSearchCV(TransformedTargetRegressor(), SWAPS, cv=GroupKFold(3), scoring="r2")


@pytest.mark.parametrize(
    ("model", "search_in"),
    [
        (SEARCH, lambda own: own),
        (make_pipeline(StandardScaler(), SEARCH), lambda own: own[-1]),
        (VotingRegressor([("a", SEARCH), ("b", Ridge())]), lambda own: own.estimators_[0]),
        (GridSearchCV(SEARCH, {"refit": [True]}, cv=2), lambda own: own.best_estimator_),
        (RandomizedSearchCV(SEARCH.estimator, SWAPS, n_iter=3, cv=GroupKFold(3)), lambda own: own),
        (HalvingGridSearchCV(SEARCH.estimator, SWAPS, cv=2), lambda own: own),
    ],
)
def test_any_search_scores_every_candidate_wherever_it_stands(model, search_in):
    found = member(model, sample_weight=WEIGHTS, groups=GROUPS)
    assert np.isfinite(search_in(found).cv_results_["mean_test_score"]).all()
    assert not isinstance(search_in(found).best_params_["regressor"], DummyRegressor)
    assert b"mixcobra" not in pickle.dumps(found)


def test_a_grids_candidates_are_seeded():
    grid = {"regressor": [BaggingRegressor(n_estimators=2)]}
    search = GridSearchCV(TransformedTargetRegressor(), grid, cv=2)
    assert_array_equal(member(search).predict(X), member(search).predict(X))


class OddGroups:
    """A splitter that knows nothing of metadata routing."""

    def split(self, X, y=None, groups=None):
        yield np.flatnonzero(groups % 2), np.flatnonzero(groups % 2 == 0)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 1


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda cv: LogisticRegressionCV(alphas=4, cv=cv),
        lambda cv: LogisticRegressionCV(alphas=4, cv=cv, scoring="neg_log_loss"),
        lambda cv: TunedThresholdClassifierCV(LogisticRegression(), cv=cv, thresholds=9),
        lambda cv: GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=cv),
        lambda cv: make_pipeline(StandardScaler(), LogisticRegressionCV(alphas=4, cv=cv)),
        lambda cv: CalibratedClassifierCV(GridSearchCV(LogisticRegression(), {}, cv=2), cv=cv),
        lambda cv: RFECV(LogisticRegression(), cv=cv),
        lambda cv: RidgeCV(cv=cv),
        lambda cv: LassoCV(alphas=[0.01, 0.1], cv=cv),
    ],
)
@pytest.mark.parametrize("cv", [3, GroupKFold(3), OddGroups()])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_groups_reach_the_splitter_of_a_model_that_tunes_itself(build, cv, weights):
    classifying = sklearn.base.is_classifier(build(cv))
    y, kind = (Y > 0, mixcobra.MixCOBRAClassifier) if classifying else (Y, MIX)
    found = member(build(cv), y, kind, groups=GROUPS, sample_weight=weights)
    folds = cv if cv == 3 else list(cv.split(X, y, GROUPS))
    expected = member(build(folds), y, kind, sample_weight=weights)
    assert_allclose(outputs(found, X), outputs(expected, X))
    assert b"mixcobra" not in pickle.dumps(found)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_groups_reach_the_splitter_of_a_selector_in_a_pipeline(weights):
    selector = SelectFromModel(LassoCV(alphas=[0.1, 0.3], cv=GroupKFold(3)))
    found = member(make_pipeline(selector, Ridge()), groups=GROUPS, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        expected = clone(selector.estimator).set_fit_request(sample_weight=True)
        expected.fit(X, Y, weights, groups=GROUPS)
    assert_allclose(found[0].estimator_.mse_path_, expected.mse_path_)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_scorer_that_takes_no_weights_is_a_loss(kind, weights):
    model = quick(kind, loss="neg_max_error", **{} if kind is STACK else {"max_iter": 3})
    assert model.fit(X, Y, pred_features=P, sample_weight=weights).predict(X, P).std() > 0.5
    assert 0 < model.optimization_outputs_["score"] < np.ptp(Y) / 2


def test_one_vs_one_auc_counts_weights_as_repeated_rows():
    weights, y = 1 + np.arange(120) % 2, np.digitize(Y, [-0.5, 0.5])
    settings = {"alpha_list": [1], "beta_list": [1], "cv": "loo", "cross_fit": 3}
    model = quick(mixcobra.MixCOBRAClassifier, loss="roc_auc_ovo", **settings)
    held_out = model.fit(X, y, sample_weight=weights).held_out_predictions_.sort_index()
    rows = np.repeat(np.arange(120), weights)
    expected = metrics.roc_auc_score(y[rows], held_out.iloc[rows], multi_class="ovo")
    assert model.optimization_outputs_["score"] == pytest.approx(-expected)


def tuned(loss, y, kind):
    """The search's score, and the held-out predictions that it is the loss of."""
    grid = {"alpha_list": [0.01, 1], "beta_list": [0.01, 3], "cv": "loo", "random_state": 0}
    model = kind(loss=loss, **grid).fit(X, y, pred_features=P if kind is MIX else CHANCES)
    held_out = model.held_out_predictions_.sort_index()
    predicted = held_out["ensemble"] if kind is MIX else held_out.idxmax(axis=1)
    return model.optimization_outputs_["score"], predicted.to_numpy(y.dtype)


@pytest.mark.parametrize(
    ("loss", "labels", "metric"),
    [
        ("neg_mean_squared_error", (3, 10), metrics.mean_squared_error),
        ("neg_mean_absolute_error", (0, 1), metrics.mean_absolute_error),
        ("neg_root_mean_squared_error", (3, 10), metrics.root_mean_squared_error),
        ("recall", (1, 2), lambda *pair: -metrics.recall_score(*pair)),
        ("recall", (4, 7), lambda *pair: -metrics.recall_score(*pair, pos_label=7)),
        *[
            (score, ("a", "b"), lambda *pair, score=score: -score(*pair))
            for score in (
                metrics.adjusted_rand_score,
                metrics.normalized_mutual_info_score,
                metrics.v_measure_score,
                metrics.cohen_kappa_score,
                functools.partial(metrics.f1_score, average="macro"),
            )
        ],
    ],
)
def test_a_classifiers_scorer_keeps_its_meaning(loss, labels, metric):
    y = np.array(labels)[1 * (Y > 0)]
    score, predicted = tuned(loss, y, mixcobra.MixCOBRAClassifier)
    assert score == pytest.approx(metric(y, predicted))


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_every_classifier_reads_a_scorer_alike(kind):
    model, y = quick(kind, **{} if "Local" in kind.__name__ else {"max_iter": 2}), 10 * (Y > 0)
    model.set_params(estimators=["gaussian_nb"], loss="neg_mean_squared_error").fit(X, y)
    assert 2 < model.optimization_outputs_["score"] < 40
    with pytest.raises(ValueError, match="'neg_mean_squared_error' does not suit y"):
        model.fit(X, y.astype(str))
    model.set_params(loss=metrics.adjusted_rand_score).fit(X, y)
    assert model.optimization_outputs_["score"] < -0.1


@pytest.mark.parametrize(
    ("function", "sign"),
    [
        (lambda a, b: np.corrcoef(a, b)[0, 1] ** 2, -1),
        (lambda a, b: np.mean(np.sign(a) == np.sign(b)), -1),
        (lambda a, b: np.mean(abs(a - b) < 50), -1),
        (lambda a, b: np.mean((a > 100) == (b > 100)), -1),
        (lambda a, b: np.mean(abs(a - b) > 50), 1),
        (lambda a, b: abs(a.mean() - b.mean()), 1),
        (lambda a, b: np.maximum(a - b, 0).mean(), 1),
    ],
)
def test_a_score_is_told_from_a_loss_at_any_scale(function, sign):
    score, predicted = tuned(function, 100 * Y, MIX)
    assert score == pytest.approx(sign * function(100 * Y, predicted))


class Fragile(BaseEstimator):
    """Fails on a fold's rows, or on a query."""

    def __init__(self, error=None, least=0):
        self.error, self.least = error, least

    def fit(self, X, y):
        if len(y) < self.least:
            raise self.error()
        self.first_ = y[0]
        return self

    def predict(self, X):
        if len(X) == 1:
            raise self.error()
        return np.full(len(X), self.first_)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("error", [functools.partial(ValueError, "singular"), KeyError])
def test_an_error_names_the_model_that_raised_it(kind, error):
    model = quick(kind, estimators=[("frail", Fragile(error, 120))], cross_fit=3)
    y = target_for(model, Y)
    with pytest.raises(type(error())) as caught:
        model.fit(X, y)
    assert "frail failed to fit a fold" in str(caught.value)
    assert str(error()) in str(caught.value)
    with pytest.raises(type(error()), match="frail failed to predict"):
        model.set_params(frail__least=0).fit(X, y).predict(X[:1])


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_class_weight_for_no_class_is_not_ignored(kind):
    model = quick(kind, estimators=[LogisticRegression(class_weight={0: 1, 1: 9})])
    with pytest.raises(ValueError, match=r"logistic_regression failed .* class_weight names 0"):
        model.fit(X, np.where(Y > 0, "dog", "cat"))


class Foreign:
    """Like CatBoost's models, it inherits nothing from scikit-learn."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[0])


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    "classifier",
    [
        Foreign(),
        Foreign(_estimator_type="classifier"),
        Foreign(__sklearn_tags__=LogisticRegression().__sklearn_tags__),
        make_pipeline(StandardScaler(), Foreign()),
        FrozenEstimator(Foreign().fit(X, Y)),
        SklearnEstimator(LogisticRegression),
    ],
)
def test_a_classifier_of_any_library_is_refused_in_a_regressor(kind, classifier):
    with pytest.raises(ValueError, match="cat is a classifier"):
        quick(kind, estimators=[("cat", classifier)]).fit(X, Y.round())


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_regressor_of_any_library_is_refused_in_a_classifier(kind):
    with pytest.raises(ValueError, match="cat is a regressor"):
        quick(kind, estimators=[("cat", Foreign(_estimator_type="regressor"))]).fit(X, Y > 0)


@pytest.mark.parametrize("selector", [SelectFromModel, RFE])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_selectors_never_take_the_models_weights_for_the_columns(selector, kind):
    # There are as many models as columns.
    with pytest.raises(ValueError, match="importance_getter"):
        selector(quick(kind)).fit(X, target_for(kind(), Y)).transform(X)


def test_selectors_may_be_given_a_stacks_column_weights():
    selector = RFE(quick(STACK), n_features_to_select=2, importance_getter="column_weights_")
    assert selector.fit(X[:, ::-1], Y).support_.tolist() == [False, True, True]


@pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_the_global_output_setting_changes_no_answer(kind, container):
    model = small_defaults(kind)
    table, y = X if kind._task.inputs else sparse.csr_array(X), target_for(model, Y)
    expected = outputs(model.fit(table, y), table)
    with sklearn.config_context(transform_output=container):
        assert_array_equal(outputs(model, table), expected)
        assert_array_equal(outputs(model.fit(table, y), table), expected)
        assert type(model.transform(table)).__module__.startswith(container)
    assert_array_equal(outputs(model, table), expected)


def test_a_default_model_keeps_its_requests_when_cloned():
    with sklearn.config_context(enable_metadata_routing=True):
        model = StandardizedRegressor(Ridge()).fit(X, Y).set_fit_request(sample_weight=False)
        twin = clone(model)
        assert twin.get_metadata_routing().fit.requests["sample_weight"] is False
        assert not hasattr(twin, "estimator_")
        twin.set_fit_request(sample_weight=True)
        assert_allclose(member(model, sample_weight=WEIGHTS).predict(X), model.predict(X))
        assert not np.allclose(member(twin, sample_weight=WEIGHTS).predict(X), model.predict(X))


class Annotated(BaseEstimator):
    """Its annotations name a type that only a type checker imports."""

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None):
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X: NDArray):
        return np.full(len(X), self.mean_)


class AnnotatedSplitter(OddGroups):
    def split(self, X: NDArray, y=None, groups=None):
        return super().split(X, y, groups)


def annotated_loss(y_true: NDArray, y_pred: NDArray, sample_weight: NDArray | None = None):
    return np.average(np.abs(y_true - y_pred), weights=sample_weight)


@pytest.mark.parametrize(
    "model",
    [Annotated(), make_pipeline(StandardScaler(), Annotated()), StandardizedRegressor(Annotated())],
)
def test_a_model_with_unresolved_annotations_gets_its_weights(model):
    found = member(model, sample_weight=WEIGHTS, groups=GROUPS)
    assert_allclose(found.predict(X), np.average(Y, weights=WEIGHTS), atol=1e-8)


@pytest.mark.parametrize(
    "loss", [annotated_loss, metrics.make_scorer(annotated_loss, greater_is_better=False)]
)
def test_a_loss_and_a_splitter_may_have_unresolved_annotations(loss):
    class Subclass(MIX):
        def __init__(self, loss: NDArray):
            super().__init__(loss=loss, cv=AnnotatedSplitter(), alpha_list=[1], beta_list=[1])

    found, expected = (
        Subclass(own).fit(X, Y, pred_features=P, sample_weight=WEIGHTS, groups=GROUPS)
        for own in (loss, "mae")
    )
    assert found.optimization_outputs_["score"] == pytest.approx(
        expected.optimization_outputs_["score"]
    )


def test_every_public_signature_can_be_inspected():
    public = [getattr(mixcobra, name) for name in mixcobra.__all__]
    for item in filter(callable, [*public, *vars(mixcobra.core).values()]):
        inspect.signature(item)
        inspect.get_annotations(item)
        for _, attribute in inspect.getmembers(item) if isinstance(item, type) else ():
            function = getattr(attribute, "fget", attribute)
            if inspect.isfunction(function) or inspect.ismethod(function):
                inspect.signature(function)


def test_default_models_stay_robust_when_one_is_dropped():
    spoiled = np.where(np.arange(120) < 3, 1e4, Y)
    model = small_defaults(MIX, loss="mae", cross_fit=2).set_params(svr="drop").fit(X, spoiled)
    assert np.abs(model.named_estimators_.ridge.predict(X) - Y).mean() < 1
    assert b"mixcobra._pool" not in pickle.dumps(model)
