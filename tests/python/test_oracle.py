"""Every estimator's scores and predictions against the naive oracle."""

import itertools

import numpy as np
import oracle
import pytest
from helpers import MIX, problem, quick, scores, target_for
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import mixcobra

GRID = [0.07, 0.31, 0.93, 1.7, 2.9]
KINDS = {
    "mix": (MIX, {"alpha_list": GRID[:3], "beta_list": GRID[:2]}),
    "one_parameter": (MIX, {"alpha_list": GRID, "one_parameter": True}),
    "gradient": (mixcobra.GradientCOBRA, {"bandwidth_list": GRID}),
    "mix_classifier": (
        mixcobra.MixCOBRAClassifier,
        {"alpha_list": GRID[:3], "beta_list": GRID[:2]},
    ),
    "combined": (mixcobra.CombinedClassifier, {"bandwidth_list": GRID}),
}


def fitted(name, rows=40, seed=0, weights=None, **settings):
    kind, grid = KINDS[name]
    X, y, P = problem(rows, seed)
    model = kind(random_state=seed, **grid | settings)
    if name == "combined":
        P = np.digitize(P, [-0.5, 0.5])
    return model.fit(X, target_for(model, y), pred_features=P, sample_weight=weights), X, P


@pytest.mark.parametrize("distance", oracle.DISTANCES)
@pytest.mark.parametrize("name", KINDS)
def test_every_distance_kernel_and_loss_matches_the_oracle(name, distance):
    losses = (
        oracle.CLASS_LOSSES if name in ("mix_classifier", "combined") else oracle.RESIDUAL_LOSSES
    )
    for kernel, loss in itertools.product(oracle.KERNELS, losses):
        model, X, P = fitted(name, distance=distance, kernel=kernel, loss=loss)
        closeness = [
            oracle.KERNELS[kernel](mixed) for mixed in oracle.mixed_distances(model, distance)
        ]
        expected = np.array([oracle.score(model, matrix, loss) for matrix in closeness])
        assert_allclose(scores(model), expected, rtol=1e-8, err_msg=f"{kernel} {loss}")

        tied = np.flatnonzero(expected <= expected.min() * (1 + 1e-12))
        votes = oracle.vote(closeness[tied[len(tied) // 2]], oracle.truth_of(model), 1)
        found = getattr(model, "predict_proba", model.predict)(X, P)
        assert_allclose(found, votes, rtol=1e-9, atol=1e-12, err_msg=f"{kernel} {loss}")


@given(
    name=st.sampled_from(list(KINDS)),
    rows=st.integers(20, 120),
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(list(oracle.KERNELS)),
    cv=st.sampled_from(
        [
            None,
            3,
            TimeSeriesSplit(3),
            ShuffleSplit(3, random_state=0),
            RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
            "stratified_kfold",
            "tscv",
        ]
    ),
)
def test_weights_and_folds_match_the_oracle(name, rows, seed, kernel, cv):
    weights = np.random.default_rng(seed).uniform(0.1, 5, rows)
    model, _, _ = fitted(name, rows, seed, weights, kernel=kernel, cv=cv)
    mixed = oracle.mixed_distances(model, "hamming" if name == "combined" else "euclidean")
    expected = [
        oracle.score(model, oracle.KERNELS[kernel](matrix), weights=weights) for matrix in mixed
    ]
    assert_allclose(scores(model), expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["mix", "combined"])
def test_leave_one_out_weighs_each_loss(name):
    weights = np.arange(1.0, 41)
    model, _, _ = fitted(name, weights=weights, cv="loo")
    truth = oracle.truth_of(model)
    for found, mixed in zip(
        scores(model), oracle.mixed_distances(model, model.distance), strict=True
    ):
        predicted = oracle.vote(np.exp(-mixed) * (1 - np.eye(40)), truth, weights)
        assert found == pytest.approx(
            np.average(oracle.row_losses("mse", truth, predicted), weights=weights)
        )
    assert len(model.cv_folds_) == 40


def test_the_default_grid_matches_the_oracle():
    X, y, P = problem(300)
    model = MIX(random_state=0).fit(X, y, pred_features=P)
    history = model.optimization_outputs_["history"]
    assert np.array_equal(history["beta"][:300], np.linspace(0.001, 10, 300))
    u, v = cdist(model.X_l_norm_, model.X_l_norm_), cdist(model.Y_l_norm_, model.Y_l_norm_)
    for step in history.sample(40, random_state=0).itertuples():
        assert step.score == pytest.approx(
            oracle.score(model, np.exp(-step.alpha * u - step.beta * v)), rel=1e-8
        )


@pytest.mark.parametrize("loss", oracle.RESIDUAL_LOSSES)
@pytest.mark.parametrize("whole_numbers", [False, True])
def test_classical_cobra_matches_the_oracle(loss, whole_numbers):
    _, y, P = problem(60)
    P, epsilon = (np.round(3 * P), [0, 1, 2, 3, 5]) if whole_numbers else (P, None)
    model = mixcobra.COBRARegressor(epsilon=epsilon, loss=loss, max_iter=12, random_state=0).fit(
        P, y, as_predictions=True
    )
    history = model.optimization_outputs_["history"]
    assert set(history["min_agree"]) == {1, 2, 3}
    expected = [
        oracle.score(model, oracle.agreement(P, P, step.epsilon, step.min_agree), loss)
        for step in history.itertuples()
    ]
    assert_allclose(history["score"], expected, rtol=1e-8)
    assert model.optimization_outputs_["score"] == pytest.approx(min(expected))
    queries = P[:20] + 1
    assert_allclose(
        model.predict(queries),
        oracle.vote(oracle.agreement(queries, P, model.epsilon_, model.min_agree_), y, 1),
    )
    assert_allclose(
        model.predict(queries, epsilon=1, min_agree=2),
        oracle.vote(oracle.agreement(queries, P, 1, 2), y, 1),
    )


@pytest.mark.parametrize(
    ("kind", "loss", "reason"),
    [
        (MIX, "log_loss", "cannot tune a regressor"),
        (mixcobra.GradientCOBRA, "hinge", "cannot tune a regressor"),
        (mixcobra.COBRARegressor, "zero_one", "cannot tune a regressor"),
        (mixcobra.CombinedClassifier, "quantile", "cannot tune a classifier"),
    ],
)
def test_a_loss_that_makes_no_sense_is_refused(kind, loss, reason, iris):
    with pytest.raises(ValueError, match=reason):
        quick(kind, loss=loss).fit(*iris)
