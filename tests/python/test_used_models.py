"""A base model without weight is never read, and `max_models` limits the others."""

import pickle

import numpy as np
import pytest
from helpers import MIX, STACKS, all_answers, problem, target_for
from numpy.testing import assert_array_equal
from scipy.special import softmax
from sklearn.base import is_classifier

import mixcobra
from mixcobra import LocalStackingRegressor


def pool(model, rows, seed=0):
    """X, y, and predictions in which models 0 and 2 are useless."""
    X, values, good = problem(rows, seed)
    junk = 3 * np.random.default_rng(seed + 100).normal(size=(rows, 2))
    P = np.column_stack([junk[:, 0], good[:, 0], junk[:, 1], good[:, 1:]])
    if is_classifier(model):
        P = softmax(-4 * (P[:, :, None] - [-1.2, 0, 1.2]) ** 2, axis=2)
    return X[:, 2:], target_for(model, values), P


def positions(model):
    names = list(model.oof_predictions_.columns.get_level_values(0).unique())
    return [names.index(name) for name in model.used_models_]


def without(P, used, value):
    blank = np.full_like(P, value)
    blank[:, used] = P[:, used]
    return blank


@pytest.mark.parametrize("kind", STACKS)
@pytest.mark.parametrize(
    ("settings", "count"),
    [({"max_models": 5}, 3), ({"max_models": 2}, 2), ({"max_models": 2, "half_life": "auto"}, 2)],
)
def test_no_answer_depends_on_an_unused_model(kind, settings, count, tmp_path):
    model = kind(random_state=0, **settings)
    (X, y, P), (X_new, y_new, P_new) = pool(model, 300), pool(model, 60, seed=1)
    used = positions(model.fit(X, y, pred_features=P))
    assert len(used) == count
    assert set(used) <= {1, 3, 4}
    twin = pickle.loads(pickle.dumps(model))
    mixcobra.save_model(model, tmp_path / "model")
    others = [twin, mixcobra.load_model(tmp_path / "model")]
    P_new[5, used[0]] = np.nan
    # The second batch brings on a refit.
    for rows in (slice(0, 10), slice(10, 60), slice(0, 1)):
        expected = all_answers(model, X_new, P_new)
        assert not np.delete(expected["model_weights"], used, axis=1).any()
        for name, found in all_answers(twin, X_new, without(P_new, used, np.nan)).items():
            assert_array_equal(found, expected[name], name)
        assert_array_equal(
            others[1].predict(X_new, without(P_new, used, 1 / 3)), expected["predict"]
        )
        model.partial_fit(X_new[rows], y_new[rows], P_new[rows])
        for other in others:
            other.partial_fit(X_new[rows], y_new[rows], without(P_new, used, np.nan)[rows])
        assert positions(model) == positions(twin) == used


def test_an_unused_model_still_has_its_held_out_error():
    model = LocalStackingRegressor(max_models=5, random_state=0)
    X, y, P = pool(model, 200)
    errors = model.fit(X, y, pred_features=P).held_out_errors_["rmse"]
    assert len(model.used_models_) == 3
    assert errors.to_numpy()[:-1] == pytest.approx(np.sqrt(((P.T - y) ** 2).mean(axis=1)))


def test_given_models_without_weight_stay_to_fill_gaps_but_own_ones_go():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 2)), random.normal(size=600)
    P = y[:, None] + [0.03, 1, 1] * random.normal(size=(600, 3))
    model = LocalStackingRegressor(random_state=0).fit(X[:300], y[:300], pred_features=P[:300])
    assert len(model.used_models_) == 3
    assert np.std(model.predict(X[300:], without(P, [1, 2], np.nan)[300:]) - y[300:]) < 0.75
    own = LocalStackingRegressor(["mean", "linear_regression"], random_state=0)
    assert own.fit(X[:100], (X[:, 0] + 0.01 * y)[:100]).used_models_ == ["linear_regression"]


def test_max_models_holds_over_all_outputs():
    X, y, P = pool(MIX(), 200)
    # The second output's good models are 0, 2 and 4.
    both, Y = np.stack([P, P[:, [1, 0, 3, 2, 4]]], axis=2), np.column_stack([y, y])
    free, one = (LocalStackingRegressor(max_models=most, random_state=0) for most in (5, 1))
    assert len(free.fit(X, Y, pred_features=both).used_models_) == 5
    assert one.fit(X, Y, pred_features=both).used_models_ == free.used_models_[4:]


def test_a_model_is_not_chosen_for_the_gaps_that_others_filled():
    X, y, P = pool(MIX(), 300)
    P[30:, 1] = np.nan
    free, one = (LocalStackingRegressor(max_models=most, random_state=0) for most in (5, 1))
    assert {3, 4} <= set(positions(free.fit(X, y, pred_features=P)))
    assert positions(one.fit(X, y, pred_features=P)) in ([3], [4])


@pytest.mark.parametrize("value", [0, -1, 1.5, "2"])
def test_max_models_must_be_a_positive_integer(value):
    X, y, P = problem(30)
    with pytest.raises((ValueError, TypeError), match="max_models"):
        LocalStackingRegressor(max_models=value).fit(X, y, pred_features=P)
