import numpy as np
import oracle
import pytest
from helpers import MIX, problem, quick, scores
from numpy.testing import assert_allclose, assert_array_equal

import mixcobra
from mixcobra.core import GridSearchOptimizer, OptimizerFactory

X, Y, P = problem(150)


def fitted(kind=MIX, y=Y, scale=1, **settings):
    return kind(random_state=0, **settings).fit(X, y * scale, pred_features=P * scale)


def best(model):
    return model.optimization_outputs_["score"]


@pytest.mark.parametrize("constant", [1e-4, 1e4])
def test_the_default_grid_goes_on_when_its_scale_is_wrong(constant):
    model = fitted(norm_constant_x=5 * constant, norm_constant_y=50 * constant)
    assert model.optimization_outputs_["evaluations"] > 90_000
    assert best(model) == scores(model).min() < 1.001 * best(fitted())


def test_a_users_grid_is_kept_and_its_upper_edge_warns():
    with pytest.warns(UserWarning, match="best beta, 0.02, lies on the upper edge"):
        model = fitted(alpha_list=[1], beta_list=[0.02, 0.01])
    assert list(model.optimization_outputs_["history"]["beta"]) == [0.02, 0.01]
    assert set(
        fitted(alpha_list=[1], norm_constant_y=0.01).optimization_outputs_["history"]["alpha"]
    ) == {1}


@pytest.mark.parametrize("alphas", [0.5, [0.5], np.array(0.5), [2, 0, 0.5, 2], (0.5, 1), range(3)])
def test_any_list_of_candidates_is_accepted_in_its_own_order(alphas):
    model = fitted(alpha_list=alphas, beta_list=[1])
    assert_array_equal(model.optimization_outputs_["history"]["alpha"], np.ravel(alphas))
    assert_allclose(
        scores(model),
        [model.kappa_cross_validation_error([alpha, 1]) for alpha in np.ravel(alphas)],
    )


def test_the_middle_of_tied_candidates_wins():
    model = fitted(y=np.ones(150), alpha_list=[1, 2, 3], beta_list=[4, 5, 6])
    assert (model.alpha_, model.beta_) == (2, 5)


@pytest.mark.parametrize("optimizer", ["gd", "grad", "momentum", "adam"])
@pytest.mark.parametrize("kind", [MIX, mixcobra.GradientCOBRA])
def test_gradient_optimizers_reach_the_grids_optimum_in_any_units(kind, optimizer):
    model = fitted(kind, optimizer=optimizer, opt_method="grad")
    assert model.optimization_outputs_["method"] == "grad"
    assert best(model) < 1.0005 * best(fitted(kind))
    assert best(model) == pytest.approx(
        model.kappa_cross_validation_error(model.optimization_outputs_["params"])
    )
    assert_allclose(
        scores(fitted(kind, optimizer=optimizer, scale=1000)), 1e6 * scores(model), rtol=1e-6
    )


@pytest.mark.parametrize("optimizer", ["gd", "momentum", "adam"])
@pytest.mark.parametrize("speed", ["constant", "linear", "log", "sqrt_root", "quad", "exp"])
def test_a_huge_learning_rate_is_no_worse_than_the_start(optimizer, speed):
    model = fitted(optimizer=optimizer, learning_rate=1e9, speed=speed)
    history = model.optimization_outputs_["history"]
    assert np.isfinite(history).all(axis=None)
    assert (history[["alpha", "beta"]] >= 0).all(axis=None)
    assert best(model) <= history["score"][0]


def test_speed_changes_the_path():
    constant, quadratic = (
        scores(fitted(opt_method="grad", speed=speed, max_iter=3)) for speed in ("constant", "quad")
    )
    assert constant[1] == quadratic[1]
    assert constant[2] != quadratic[2]


def test_without_a_gradient_the_grid_runs_and_says_so():
    model = fitted(opt_method="grad", optimizer="adam", kernel="biweight", max_iter=20)
    assert model.optimization_outputs_["method"] == "grid"
    assert_array_equal(scores(model), scores(fitted(kernel="biweight", max_iter=20)))


@pytest.mark.parametrize("kind", [MIX, mixcobra.GradientCOBRA, mixcobra.COBRARegressor])
def test_the_adaptive_search_matches_the_grid_and_reports_its_error(kind):
    model = fitted(kind, optimizer="adaptive")
    outputs = model.optimization_outputs_
    assert outputs["method"] == "adaptive"
    assert outputs["score"] < 1.002 * best(fitted(kind))
    assert 0 < outputs["standard_error"] < outputs["score"]


def test_the_standard_error_is_that_of_the_mean_loss():
    model = fitted(mixcobra.GradientCOBRA, optimizer="adaptive", cv="loo")
    closeness = np.exp(-model.bandwidth_ * model.distance_matrix_) * (1 - np.eye(150))
    losses = (oracle.vote(closeness, Y, 1) - Y) ** 2
    assert model.optimization_outputs_["standard_error"] == pytest.approx(losses.std() / 150**0.5)


def test_the_adaptive_search_is_scale_free():
    expected = best(fitted(optimizer="adaptive"))
    assert best(
        fitted(optimizer="adaptive", norm_constant_x=1e-9, norm_constant_y=1e12)
    ) == pytest.approx(expected)


def test_on_large_data_the_adaptive_search_scores_a_growing_sample():
    _, y, predictions = problem(45_000)
    model = mixcobra.GradientCOBRA(
        optimizer="adaptive", cv=[(range(1000), range(1000, 45_000))]
    ).fit(predictions[:, :1], y, as_predictions=True)
    rows = model.optimization_outputs_["history"]["rows"]
    assert rows.is_monotonic_increasing
    assert rows.iloc[0] < rows.iloc[-1] < 45_000
    assert best(model) == pytest.approx(0.175, abs=0.01)


@pytest.mark.parametrize("name", ["gd", "momentum", "adam", "adaptive"])
def test_optimizers_minimise_a_plain_function(name):
    result = OptimizerFactory.create(name).optimize(
        lambda x: (x[0] - 3) ** 2 + (x[1] - 0.5) ** 2, np.ones(2)
    )
    assert_allclose(result["x"], [3, 0.5], atol=0.05)


def test_a_grid_optimizer_works_alone_and_brings_its_own_grid():
    optimizer = GridSearchOptimizer({"beta": [1, 2], "alpha": [3, 4, 5]})
    assert list(optimizer.optimize(lambda x: abs(x[1] - 4) + x[0])["x"]) == [1, 4]
    assert_array_equal(
        scores(fitted(optimizer=optimizer)), scores(fitted(alpha_list=[3, 4, 5], beta_list=[1, 2]))
    )


def test_predict_overrides_change_one_call_only(friedman):
    X, y, X_new, _ = friedman
    model = quick().fit(X, y)
    tuned = model.predict(X_new)
    assert_allclose(
        model.predict(X_new, alpha=0.3, beta=2),
        quick(alpha_list=0.3, beta_list=2).fit(X, y).predict(X_new),
    )
    assert_array_equal(model.predict(X_new), tuned)
    assert_allclose(
        quick(one_parameter=True).fit(X, y).predict(X_new, bandwidth=0), model.global_mean_
    )
    for bad in ({"bandwidth": 1}, {"alpha": -1}, {"beta": [1, 2]}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            model.predict(X_new, **bad)
