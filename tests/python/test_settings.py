"""Each setting acts as its user means it, or is refused by name."""

import numpy as np
import pytest
from helpers import ESTIMATORS, MIX, REGRESSORS, STACKS, outputs, problem, quick, scores, target_for
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.datasets import make_friedman1

import mixcobra
from mixcobra import core

X, Y, P = problem(200)
CHANCES = 1 / (1 + np.exp(-2 * P))
GRID = {"alpha_list": [0.3, 1, 4], "beta_list": [0.01, 1, 4], "random_state": 0}

#: For each parameter, another value, and the settings under which it has something to do.
CHANGES = {
    "estimators": ([core.MeanRegressor()], {}),
    "distance": ("cosine", {}),
    "distance_params": ({"p": 1}, {"distance": "lp"}),
    "kernel": ("cauchy", {}),
    "kernel_params": ({"exponent": 2}, {"kernel": "exponential"}),
    "loss": ("mae", {}),
    "loss_params": ({"delta": 0.1}, {"loss": "huber"}),
    "optimizer": ("adaptive", {}),
    "optimizer_params": ({"n_tries": 3}, {"optimizer": "gd"}),
    "opt_method": ("grad", {}),
    "learning_rate": (0.7, {}),
    "speed": ("quad", {}),
    "max_iter": (7, {}),
    "max_models": (1, {}),
    "n_cv": (3, {}),
    "cv": (3, {}),
    "cross_fit": (3, {}),
    "split_ratio": (0.7, {}),
    "overlap": (0.2, {}),
    "random_state": (1, {}),
    "normalizer": ("minmax", {}),
    "one_parameter": (True, {}),
    "epsilon": ([0.3], {}),
    "min_agree": (1, {}),
    "bounds": ((0, None), {}),
    "class_weight": ({0: 9}, {}),
    "half_life": (20, {}),
    "delay": (5, {"half_life": "auto"}),
    "aggregator": ("weighted_median", {}),
    "aggregator_params": ({"trim": 1}, {}),
    "estimators_params": ({"ridge": {"alpha": 99}}, {"estimators": ["ridge"]}),
    **dict.fromkeys(["alpha_list", "beta_list", "bandwidth_list"], ([0.7], {})),
    **dict.fromkeys(["norm_constant", "norm_constant_x", "norm_constant_y"], (2.0, {})),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ESTIMATORS
        for name in kind().get_params(deep=False)
        if name != "n_jobs"
    ],
)
def test_each_setting_changes_the_fit_or_is_refused(kind, name):
    def result(**settings):
        model = quick(kind, **context | settings)
        return np.r_[outputs(model.fit(X, target_for(model, Y)), X).ravel(), scores(model)]

    value, context = CHANGES[name]
    if name.startswith("estimators") and kind not in REGRESSORS:
        context = {"estimators": ["gaussian_nb"]}
        value = (
            ["ridge_classifier"] if name == "estimators" else {"gaussian_nb": {"var_smoothing": 9}}
        )
    if (kind, name) == (mixcobra.COBRARegressor, "optimizer_params"):
        value, context = {"param_grid": {"epsilon": [0.3]}}, {}
    if name in ("learning_rate", "speed", "aggregator", "aggregator_params"):
        with pytest.raises(ValueError, match=f"(?i){name}"):
            result(**{name: value})
    else:
        assert not np.array_equal(result(), result(**{name: value}))


@pytest.mark.parametrize(
    ("kind", "settings", "arguments", "message"),
    [
        (MIX, {"optimizer": "adaptive", "alpha_list": [1]}, {}, "drop alpha_list"),
        (MIX, {"optimizer": "adaptive", "opt_method": "grad"}, {}, "opt_method"),
        (MIX, {"one_parameter": True, "beta_list": [1]}, {}, "drop beta_list"),
        (MIX, {"cross_fit": 3, "split_ratio": 0.7}, {}, "split_ratio .* cross_fit"),
        (MIX, {"cross_fit": 3}, {"pred_features": P}, "cross_fit has no use"),
        (MIX, {}, {"X_l": X, "y_l": Y, "overlap": 0.1}, "overlap have no use"),
        (
            MIX,
            GRID | {"optimizer_params": {"param_grid": {"alpha": [1], "beta": [1]}}},
            {},
            "not both",
        ),
        (mixcobra.LocalStackingRegressor, {}, {"split_ratio": 0.7}, "split_ratio"),
        (mixcobra.LocalStackingRegressor, {"bounds": (1, 0)}, {}, "bounds"),
        (mixcobra.LocalStackingRegressor, {"loss": "roc_auc"}, {}, "'roc_auc' does not suit y"),
        (mixcobra.LocalStackingRegressor, {"half_life": [1]}, {}, "half_life"),
        (mixcobra.LocalStackingRegressor, {"half_life": "soon"}, {}, "half_life"),
        (mixcobra.LocalStackingClassifier, {"class_weight": {"cat": 2}}, {}, "'cat'"),
        (mixcobra.LocalStackingClassifier, {}, {"pred_features": P}, "neither probabilities"),
        (mixcobra.COBRARegressor, {"optimizer": "adaptive", "epsilon": 1}, {}, "drop epsilon"),
        (mixcobra.CombinedClassifier, {}, {"pred_features": CHANCES}, "MixCOBRAClassifier"),
    ],
)
def test_conflicts_are_named(kind, settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(kind, **settings).fit(X, Y if kind in REGRESSORS else Y > 0, **arguments)


@pytest.mark.parametrize("optimizer", ["gd", "adam"])
def test_a_descent_stays_within_the_given_lists(optimizer):
    model = MIX(optimizer=optimizer, alpha_list=[0.01, 0.02], max_iter=10_000, random_state=0)
    history = model.fit(X, Y, pred_features=P).optimization_outputs_["history"]
    assert history["alpha"].between(0.01, 0.02).all()
    assert history["beta"].nunique() > 2


def test_classical_cobra_follows_a_param_grid():
    grid = {"epsilon": [0.2, 0.4], "min_agree": [2]}
    models = [
        mixcobra.COBRARegressor(random_state=0, **own)
        for own in (grid, {"optimizer_params": {"param_grid": grid}})
    ]
    assert_allclose(*(scores(model.fit(X, Y, pred_features=P)) for model in models))


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("loss", [metrics.r2_score, "r2", metrics.make_scorer(metrics.r2_score)])
def test_a_score_is_maximised(kind, loss):
    model = quick(kind, loss=loss, **({} if kind in STACKS else {"max_iter": 4}))
    model.fit(X[:150], Y[:150], pred_features=P[:150])
    assert metrics.r2_score(Y[150:], model.predict(X[150:], P[150:])) > 0.7
    assert -1 < model.optimization_outputs_["score"] < -0.7


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        (metrics.roc_auc_score, lambda truth, chance: -metrics.roc_auc_score(truth, chance)),
        ("roc_auc", lambda truth, chance: -metrics.roc_auc_score(truth, chance)),
        (
            metrics.average_precision_score,
            lambda truth, chance: -metrics.average_precision_score(truth, chance),
        ),
        (metrics.brier_score_loss, metrics.brier_score_loss),
        (metrics.log_loss, metrics.log_loss),
        (metrics.accuracy_score, lambda truth, chance: -np.mean(truth == (chance > 0.5))),
        ("f1", lambda truth, chance: -metrics.f1_score(truth, chance > 0.5)),
    ],
)
def test_a_classifiers_loss_gets_what_it_is_written_for(loss, metric):
    labels = np.where(Y > 0, "dog", "cat")
    model = mixcobra.MixCOBRAClassifier(**GRID, loss=loss, cv="loo").fit(
        X, labels, pred_features=CHANCES
    )
    held_out = model.held_out_predictions_.sort_index()["dog"]
    assert model.optimization_outputs_["score"] == pytest.approx(metric(Y > 0, held_out))


def rmse(y_true, y_pred, sample_weight=None):
    return np.sqrt(np.average((y_true - y_pred) ** 2, weights=sample_weight))


@pytest.mark.parametrize(
    ("loss", "slack"),
    [(rmse, 1e-9), (lambda a, b: rmse(a, b), 0.01), ("neg_root_mean_squared_error", 1e-9)],
)
def test_an_own_loss_counts_the_weights(loss, slack):
    weights = np.random.default_rng(0).exponential(size=200)
    own, built_in = (
        MIX(**GRID, loss=choice, cv="loo").fit(X, Y, pred_features=P, sample_weight=weights)
        for choice in (loss, "mse")
    )
    assert_allclose(scores(own), np.sqrt(scores(built_in)), rtol=slack)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("tau", [0.2, 0.9])
def test_the_quantile_loss_predicts_that_quantile(kind, tau):
    X, y = make_friedman1(3000, n_features=5, noise=1, random_state=0)
    model = quick(kind, loss="quantile", loss_params={"tau": tau}).fit(X[:1000], y[:1000])
    assert np.mean(y[1000:] < model.predict(X[1000:])) == pytest.approx(tau, abs=0.04)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("spoiler", ["noise", "wild noise", "wildly scaled", "gaps"])
def test_one_bad_model_does_little_harm(kind, spoiler):
    X, y, P = problem(1500)
    noise = np.random.default_rng(1).normal(size=1500)
    bad = {
        "noise": noise,
        "wild noise": 1000 * noise,
        "wildly scaled": 1e6 * P[:, 0],
        "gaps": np.where(noise > 0, np.nan, P[:, 0]),
    }

    def error(P):
        model = kind(random_state=0).fit(X[:800], y[:800], pred_features=P[:800])
        return rmse(y[800:], model.predict(X[800:], P[800:]))

    assert error(np.c_[P, bad[spoiler]]) < 1.04 * error(P)
