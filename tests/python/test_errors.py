"""Bad input gets an error that names the cause, and never a panic."""

import contextlib

import numpy as np
import pytest
from helpers import ESTIMATORS, MIX, outputs, problem, quick, target_for
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

import mixcobra
from mixcobra import core

X, Y, P = problem(60)


class Untouchable(BaseEstimator):
    def fit(self, X, y):
        pytest.fail("a base model was fitted before the settings were checked")


class Undefined(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), np.nan)


BAD_SETTINGS = [
    *(
        ({"alpha_list": values}, "alpha_list")
        for values in ([], [-5], [np.nan], [np.inf], [[1, 2]], "wide")
    ),
    ({"n_cv": 1}, "n_cv"),
    ({"n_cv": 31}, "at least 62 rows"),
    ({"cross_fit": 1}, "cross_fit"),
    ({"estimators": []}, "estimators"),
    ({"estimators": [Untouchable(), "rigde"]}, "rigde.*Available.*ridge"),
    ({"estimators": [Untouchable(), "svc"]}, "svc is a classifier"),
    ({"estimators": [Untouchable(), ("ridge", {"alhpa": 1})]}, "ridge.*alhpa"),
    ({"estimators_params": {"rigde": {}}}, "rigde"),
    ({"kernel": "gauss"}, "gauss.*Available.*gaussian"),
    ({"kernel": 3}, "kernel"),
    ({"kernel": "exponential", "kernel_params": {"exponent": -1}}, "exponent"),
    ({"kernel": "exponential", "kernel_params": {"power": 2}}, "kernel_params"),
    ({"kernel_params": {"exponent": 2}}, "kernel_params"),
    ({"distance": "lp", "distance_params": {"p": 0}}, "p must be positive"),
    ({"loss": "quantile", "loss_params": {"tau": 1}}, "tau"),
    ({"aggregator": "weighted_vote"}, "weighted_vote"),
    ({"norm_constant_x": 0}, "norm_constant_x"),
    ({"split_ratio": 1}, "split_ratio"),
    ({"overlap": 0.6}, "overlap"),
    ({"max_iter": 0}, "max_iter"),
    ({"max_iter": 10**9}, "above the limit"),
    ({"opt_method": "newton"}, "opt_method"),
    ({"opt_method": "grad", "speed": "warp"}, "speed"),
    ({"opt_method": "grad", "learning_rate": -1}, "learning_rate"),
    ({"random_state": -1}, "random_state"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_SETTINGS)
def test_bad_settings_fail_before_any_fitting(bad, message):
    with pytest.raises(ValueError, match=message):
        MIX(**{"estimators": [Untouchable()]} | bad).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:6], "y": Y[:6]}, "at least 10 rows"),
        ({"y": Y[1:]}, "60 rows and 59 targets"),
        ({"y": np.where(Y > 0, np.nan, Y)}, "y contains NaN"),
        ({"y": Y * 1e200}, "rescale"),
        ({"y": np.array(["a"] * 60)}, "y must hold real numbers"),
        ({"X": np.ma.masked_greater(X, 1)}, "masked"),
        ({"X": np.where(X > 1, np.inf, X)}, "column 0 of X"),
        ({"X_l": X}, "together"),
        ({"X_l": X[:, :2], "y_l": Y}, "features"),
        ({"pred_features": P[1:]}, "pred_features"),
        ({"pred_features": P * np.nan}, "only NaN"),
        ({"pred_features": P, "as_predictions": True}, "at most one"),
        ({"sample_weight": -np.ones(60)}, "negative"),
        ({"groups": np.zeros(60)}, "one group"),
        ({"groups": [None] * 60}, "groups has missing"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        MIX([Untouchable()]).fit(**{"X": X, "y": Y} | arguments)


def test_a_base_model_that_predicts_nan_is_named():
    with pytest.raises(ValueError, match="base model oracle predicted NaN"):
        quick(estimators=["ridge", ("oracle", Undefined())]).fit(X, Y)


def test_bad_queries_are_named():
    with pytest.raises(NotFittedError):
        MIX().predict(X)
    model = quick().fit(X, Y, pred_features=P)
    for arguments, message in [
        ((X,), "pass pred_X"),
        ((X, P[:, :2]), "2 columns"),
        ((X, P[1:]), "one row for each"),
        ((X[:, :2], P), "features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(*arguments)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_refit_leaves_the_old_model_whole(error):
    def broken(*_):
        raise error

    model = quick().fit(X, Y)
    before, expected = dict(vars(model)), model.predict(X)
    with pytest.raises(error):
        model.set_params(loss=broken).fit(X[:, :2], -Y)
    assert all(vars(model)[name] is value for name, value in before.items() if name != "loss")
    assert_array_equal(model.predict(X), expected)


def test_a_square_matrix_above_the_limit_is_refused():
    rows = np.zeros((40_000, 1))
    with pytest.raises(ValueError, match="above the limit"):
        core.EuclideanDistance().matrix(rows, rows)
    model = mixcobra.CombinedClassifier(max_iter=3).fit(
        rows, np.arange(40_000) % 2, as_predictions=True
    )
    with pytest.raises(ValueError, match="above the limit"):
        _ = model.distance_matrix_
    with pytest.raises(ValueError, match="above the limit"):
        model.explain(rows, n_neighbors=40_000)


EXTREMES = st.sampled_from(
    [0.0, 1.0, -2.5, 1e-9, 1e50, 1e300, -1.7e308, 5e-324, 1e-310, np.nan, np.inf, -np.inf]
)
ARRAYS = hnp.arrays(
    np.float64, hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4), elements=EXTREMES
)


@settings(max_examples=300)
@given(a=ARRAYS, b=ARRAYS, number=EXTREMES)
def test_components_raise_value_errors_at_worst(a, b, number):
    calls = [
        lambda: core.MinkowskiDistance(number).matrix(a, b),
        lambda: core.ExponentialKernel(number)(a),
        lambda: core.ReverseCoshKernel(number)(a),
    ]
    calls += [
        lambda name=name: core.DistanceFactory.create(name).matrix(a, b)
        for name in core.DistanceFactory.available()
    ]
    calls += [
        lambda name=name: core.KernelFactory.create(name)(a)
        for name in core.KernelFactory.available()
    ]
    calls += [
        lambda name=name: core.LossFactory.create(name)(a, b)
        for name in core.LossFactory.available()
    ]
    calls += [
        lambda name=name: core.NormalizerFactory.create(name).fit(a).transform(b)
        for name in core.NormalizerFactory.available()
    ]
    calls += [
        lambda: core.WeightedMeanAggregator().aggregate(a, b),
        lambda: core.WeightedVoteAggregator().aggregate_proba_batch(a, b),
    ]
    for call in calls:
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            assert not np.isnan(call()).any()


MODERATE = hnp.arrays(
    np.float64, (3, 3), elements=st.sampled_from([0.0, 1.0, 2.5, 1e-9, 1e50, 5e-324])
)


@given(a=MODERATE, b=MODERATE)
def test_components_answer_finitely_within_the_limits(a, b):
    def each(factory):
        return map(factory.create, factory.available())

    answers = [distance.matrix(a, -b) for distance in each(core.DistanceFactory)]
    answers += [kernel(a) for kernel in each(core.KernelFactory)]
    answers += [normalizer.fit(a).transform(b) for normalizer in each(core.NormalizerFactory)]
    answers += [
        core.LossFactory.create(name)(a, -b) for name in ("mse", "mae", "huber", "quantile")
    ]
    answers += [core.WeightedMeanAggregator().aggregate_matrix(a[0], b)]
    assert all(np.isfinite(answer).all() for answer in answers)


@settings(max_examples=300)
@given(
    kind=st.sampled_from(ESTIMATORS),
    spots=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 59), EXTREMES), max_size=3),
    scales=st.lists(st.sampled_from([1, 1, 1, 1e-310, 1e-90, 1e90, 1e300]), min_size=5, max_size=5),
    kernel=st.sampled_from(core.KernelFactory.available()),
    distance=st.sampled_from(core.DistanceFactory.available()),
    optimizer=st.sampled_from(["grid", "adaptive", "adam"]),
)
def test_estimators_answer_finitely_unless_a_limit_is_passed(
    kind, spots, scales, kernel, distance, optimizer
):
    model = quick(kind)
    offered = {"kernel": kernel, "distance": distance, "optimizer": optimizer}
    model.set_params(
        **{name: value for name, value in offered.items() if name in model.get_params()}
    )
    inputs, predictions, y, weights, queries = tables = [
        table * scale for table, scale in zip((X, P, Y, np.ones(60), X), scales, strict=True)
    ]
    for table, row, value in spots:
        tables[table].flat[row] = value
    targets = y if target_for(model, Y) is Y else target_for(model, Y)
    if kind is mixcobra.CombinedClassifier or kind is mixcobra.LocalStackingClassifier:
        predictions = np.digitize(predictions, [-0.5, 0.5])
    # Only what lies beyond a documented limit may be refused.
    is_bad = any(np.isinf(table).any() for table in (inputs, predictions, queries))
    is_bad |= (
        not (np.isfinite(weights) & (weights >= 0)).all()
        or np.sum(weights > 1e-100 * weights.max()) < 30
    )
    is_bad |= targets is y and not 1e-100 < np.abs(y).max() <= 1e100
    is_bad |= kind is mixcobra.COBRARegressor and optimizer == "adam"
    with contextlib.suppress(*[ValueError] * int(is_bad)):
        model.fit(inputs, targets, pred_features=predictions, sample_weight=weights)
        assert np.isfinite(outputs(model, queries, predictions)).all()
        assert np.isfinite(model.explain(queries, pred_X=predictions).weights).all()
