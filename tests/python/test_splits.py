"""Who trains, who votes and who is scored: the recipe, and no leaks."""

import numpy as np
import pytest
from helpers import ESTIMATORS, MIX, REGRESSORS, problem, quick, scores, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
)

import mixcobra

NEAREST = [("k_neighbors_regressor", {"n_neighbors": 1})]


class Witness(BaseEstimator):
    """Predicts whether training held the query's value in column 0, or (`later`) a larger one."""

    def __init__(self, later=False):
        self.later = later

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        return 1.0 * (X[:, 0] <= self.seen_.max() if self.later else np.isin(X[:, 0], self.seen_))


@pytest.mark.parametrize(("ratio", "overlap"), [(0.5, 0.0), (0.7, 0.2)])
def test_the_split_and_folds_follow_the_recipe(ratio, overlap):
    X, y, _ = problem(101)
    model = quick(random_state=7).fit(X, y, split_ratio=ratio, overlap=overlap)
    order = np.random.default_rng(7).permutation(101)
    train, voters = (
        order[: int(101 * (ratio + overlap / 2))],
        order[int(101 * (ratio - overlap / 2)) :],
    )
    assert_array_equal(model.X_k_, X[train])
    assert_array_equal(model.y_l_, y[voters])
    dealt = np.random.RandomState(7).permutation(len(voters))
    for number, fold in enumerate(model.cv_folds_):
        assert fold.fold_id == number
        assert list(fold.eval_idx) == [row for row in dealt[number::5] if voters[row] not in train]
        assert set(fold.train_idx) == set(dealt) - set(dealt[number::5])


def test_classifiers_stratify_the_split_and_the_folds():
    y = np.repeat([0, 1, 2], [100, 20, 60])
    model = quick(mixcobra.CombinedClassifier).fit(problem(180)[0], y)
    assert list(np.bincount(model.y_k_)) == [50, 10, 30]
    assert all(
        list(np.bincount(model.y_l_[fold.eval_idx])) == [10, 2, 6] for fold in model.cv_folds_
    )


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("cross_fit", [None, 4])
@pytest.mark.parametrize("cv", [None, "loo", KFold(3, shuffle=True, random_state=0), GroupKFold(3)])
def test_a_group_never_trains_or_votes_for_itself(kind, cross_fit, cv):
    groups = np.tile(np.arange(60), 5)
    X, y = np.c_[groups, problem(60)[0][groups]], np.random.default_rng(1).normal(size=60)[groups]
    model = quick(kind, estimators=[Witness(), *NEAREST], cv=cv, cross_fit=cross_fit)
    model.fit(X, y, groups=[f"site {group}" for group in groups])
    assert not model.pred_l_[:, 0].any()
    # The targets are pure noise, so only a leak could predict them.
    assert model.optimization_outputs_["score"] > 0.5 * model.y_l_.var()


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    ("cv", "cross_fit"),
    [
        (TimeSeriesSplit(4), None),
        ("time_series", None),
        (TimeSeriesSplit(4), 5),
        (None, TimeSeriesSplit(5)),
    ],
)
def test_no_later_row_trains_or_votes(kind, cv, cross_fit):
    time, walk = np.arange(300.0)[:, None], np.random.default_rng(0).normal(size=300).cumsum()
    model = quick(kind, estimators=[Witness(later=True), *NEAREST], cv=cv, cross_fit=cross_fit).fit(
        time, walk
    )
    assert not model.pred_l_[:, 0].any()
    assert all(
        model.X_l_[train].max() < model.X_l_[held_out].min() for train, held_out in model.cv_folds_
    )


def test_time_order_in_only_one_of_cv_and_cross_fit_is_refused():
    with pytest.raises(ValueError, match="both keep time order"):
        quick(cv=TimeSeriesSplit(3), cross_fit=KFold(3)).fit(*problem(60)[:2])


def test_rows_whose_group_the_base_models_saw_vote_but_are_not_scored():
    X, y, _ = problem(100)
    groups = np.r_[np.arange(60), np.arange(50, 90)]
    model = quick().fit(X[:60], y[:60], X_l=X[60:], y_l=y[60:], groups=groups)
    assert sorted(np.concatenate([fold.eval_idx for fold in model.cv_folds_])) == list(
        range(10, 40)
    )
    with pytest.raises(ValueError, match="no aggregation row can be scored"):
        quick(cv="tscv").fit(X, y, groups=np.arange(100) % 10)


def test_cross_fitting_votes_with_out_of_fold_predictions_and_refits():
    X, y, _ = problem(90)
    folds = KFold(3, shuffle=True, random_state=0)
    model = quick(estimators=["ridge"], cross_fit=folds).fit(X, y)
    assert_allclose(model.pred_l_[:, 0], cross_val_predict(Ridge(), X, y, cv=folds))
    assert_allclose(model.estimators_[0].coef_, Ridge().fit(X, y).coef_)
    assert_array_equal(model.y_l_, y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_cross_fitting_a_memoriser_on_noise_leaks_nothing(kind):
    X, noise = problem(400)[0], np.random.default_rng(5).normal(size=400)
    model = quick(kind, cross_fit=5)
    y = target_for(model, noise)
    classifying = y is not noise
    model.set_params(
        estimators=["decision_tree_classifier" if classifying else "decision_tree_regressor"]
    ).fit(X, y)
    chance = 1 - ((np.bincount(y) / 400) ** 2).sum() if classifying else y.var()
    assert model.optimization_outputs_["score"] > 0.93 * chance


def test_all_spellings_of_the_same_folds_agree():
    X, y, P = problem(40)
    listed = list(LeaveOneOut().split(X))
    results = [
        scores(quick(cv=cv).fit(X, y, pred_features=P))
        for cv in ("loo", LeaveOneOut(), KFold(40), listed, iter(listed))
    ]
    assert_allclose(results[1:], [results[0]] * 4, rtol=1e-9)


@pytest.mark.parametrize(
    "folds", [[([0, 1], [40])], [([0, 1], [-1])], [([], [1])], [([0.5], [1])], []]
)
def test_bad_index_pairs_are_refused(folds):
    X, y, P = problem(40)
    with pytest.raises(ValueError, match="cv"):
        MIX(cv=folds).fit(X, y, pred_features=P)


def test_folds_and_groups_may_have_narrow_integers():
    X, y, P = problem(40)
    folds = [(np.arange(20), np.arange(20, 40))]
    model = quick(cv=[tuple(side.astype(np.int32) for side in folds[0])]).fit(X, y, pred_features=P)
    assert_array_equal(scores(model), scores(quick(cv=folds).fit(X, y, pred_features=P)))
    assert mixcobra._mixcobra.deal_folds(4, 2, None, np.int32([0, 0, 1, 1]))[0].tolist() == [0, 2]
