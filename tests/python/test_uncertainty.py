"""Intervals, quantiles, prediction sets and novelty. The crate tests their mathematics."""

import numpy as np
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal

import mixcobra

STACK = mixcobra.LocalStackingRegressor


def covered(ends, y):
    return (ends[..., 0] <= y) & (y <= ends[..., 1])


def fanning(rows, seed):
    """The noise grows tenfold along the first column."""
    random = np.random.default_rng(seed)
    X = random.uniform(size=(rows, 2))
    return X, 3 * X[:, 0] + X[:, 1] + (0.05 + 0.45 * X[:, 0]) * random.normal(size=rows)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_cover_and_widen_with_the_noise(kind):
    model, (X, y) = quick(kind, cross_fit=3).fit(*fanning(1500, 0)), fanning(4000, 1)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.035)
    width = high - low
    assert width[X[:, 0] > 0.8].mean() > 2 * width[X[:, 0] < 0.2].mean()
    quantiles = model.predict_quantiles(X, [0.95, 0.05, 0.5])
    assert_allclose(quantiles[:, [1, 0]], np.c_[low, high])
    assert ((low <= quantiles[:, 2]) & (quantiles[:, 2] <= high)).all()


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_a_noisy_tenth_is_covered(kind):
    X, y, P = problem(8000)
    noisy = np.random.default_rng(1).random(8000) < 0.1
    X, y = np.c_[X, noisy], y + 3 * noisy * np.random.default_rng(2).normal(size=8000)
    model = quick(kind, estimators=None).fit(X[:2000], y[:2000], pred_features=P[:2000])
    ends, noisy = model.predict_interval(X[2000:], pred_X=P[2000:]), noisy[2000:]
    assert covered(ends, y[2000:])[noisy].mean() > 0.85
    assert np.diff(ends[noisy]).mean() > 5 * np.diff(ends[~noisy]).mean()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_novelty_and_width_grow_as_queries_leave_the_data(kind, friedman):
    X, y, X_new, _ = friedman
    model = quick(kind).fit(X, target_for(quick(kind), y))
    assert np.median(model.explain(X_new).novelty) == pytest.approx(1, abs=0.15)
    if kind is mixcobra.CombinedClassifier:
        return  # It sees only labels, which are the same however far out a query lies.
    leaving = [X_new + np.eye(5)[3] * out * X[:, 3].std() for out in (0, 5, 10, 20)]
    novelty = [np.median(model.explain(queries).novelty) for queries in leaving]
    assert novelty == sorted(novelty)
    assert novelty[2] > 3
    if kind in REGRESSORS:
        widths = [np.diff(model.predict_interval(queries)).mean() for queries in leaving]
        assert widths == sorted(widths)
        assert widths[2] > 3 * widths[0]


def test_too_few_rows_give_infinite_ends_or_the_bounds():
    X, y, _ = problem(30)
    model = quick().fit(X, y)
    assert np.isfinite(model.predict_interval(X, 0.8)).all()
    assert_array_equal(model.predict_interval(X, 0.99), [[-np.inf, np.inf]] * 30)
    bounded = quick(STACK, bounds=(-9, None)).fit(X, y)
    assert_array_equal(bounded.predict_interval(X, 0.99), [[-9, np.inf]] * 30)


def test_levels_are_checked():
    X, y, _ = problem(30)
    model = quick().fit(X, y)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="quantiles"):
        model.predict_quantiles(X, [0.5, np.nan])
    with pytest.raises(ValueError, match="coverage"):
        quick(CLASSIFIERS[0]).fit(X, y > 0).predict_set(X, 90)


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_intervals_are_for_new_groups(kind):
    def grouped(seed, count):
        random, groups = np.random.default_rng(seed), np.repeat(np.arange(count), 5)
        X = random.normal(size=(count, 3))[groups] + 0.01 * random.normal(size=(5 * count, 3))
        noise = random.normal(size=count)[groups] + 0.1 * random.normal(size=5 * count)
        return X, X[:, 0] + noise, groups

    (X, y, groups), (X_new, y_new, _) = grouped(0, 150), grouped(1, 1000)
    model = quick(kind, cross_fit=3).fit(X, y, groups=groups)
    assert 0.86 < covered(model.predict_interval(X_new), y_new).mean() < 0.96
    with pytest.raises(ValueError, match="only 150 groups"):
        model.predict_interval(X_new[:1], 0.995)
    assert np.isinf(model.predict_interval(X_new[:1], 0.999)).all()  # The rows too are too few.


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_sets_cover_and_hold_the_prediction(kind):
    X, y, _ = problem(6000)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.3, 1.8])]
    model, X, labels = quick(kind).fit(X[:2000], labels[:2000]), X[2000:], labels[2000:]
    truth = labels[:, None] == model.classes_
    sets = model.predict_set(X, 0.95)
    assert sets[truth].mean() > 0.93
    assert sets.sum(axis=1).mean() < 2.1
    assert sets[model.predict(X)[:, None] == model.classes_].all()
    assert (model.predict_set(X, 0.01).sum(axis=1) == 1).all()
    by_class = model.predict_set(X, 0.9, per_class=True)
    assert ((by_class & truth).sum(axis=0) / truth.sum(axis=0) > 0.84).all()


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_intervals_follow_the_targets_units(kind, friedman):
    X, y, X_new, _ = friedman
    plain, moved = (
        quick(kind, estimators=["linear_regression", "k_neighbors_regressor"])
        .fit(X, target)
        .predict_interval(X_new)
        for target in (y, 1e-3 * y + 50)
    )
    assert_allclose((moved - 50) * 1e3, plain, atol=1e-4)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_rounding_does_not_cost_a_constant_target_its_coverage(kind):
    X = np.random.default_rng(0).normal(size=(900, 4))
    low, high = quick(kind).fit(X[:500], np.full(500, 7.3)).predict_interval(X[500:]).T
    assert ((low <= 7.3) & (high >= 7.3) & (high - low < 1e-11)).all()
