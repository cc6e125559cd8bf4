"""Users' own components give what the built-in ones give."""

import tracemalloc

import numpy as np
import pytest
from helpers import MIX, VOTING_CLASSIFIERS, outputs, problem, quick, scores, target_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.metrics import zero_one_loss
from sklearn.preprocessing import StandardScaler

import mixcobra
from mixcobra import core

X, Y, P = problem(90)
GRID = np.linspace(0.1, 4, 5)
WEIGHTS = 1.0 * (np.arange(90) % 4)


class Mean(core.BaseAggregator):
    def aggregate(self, values, weights=None, **kwargs):
        return np.average(values, weights=weights)


class Shares(core.BaseAggregator):
    def aggregate(self, values, weights=None, **kwargs):
        classes = np.unique(values)
        return classes[self.aggregate_proba(values, weights, classes).argmax()]

    def aggregate_proba(self, values, weights=None, classes=None, **kwargs):
        return np.array([weights[values == label].sum() for label in classes]) / weights.sum()


def fitted(kind=MIX, weights=None, **settings):
    names = (
        ["alpha_list", "beta_list"] if "alpha_list" in kind().get_params() else ["bandwidth_list"]
    )
    model = kind(random_state=0, **dict.fromkeys(names, GRID) | settings)
    predictions = np.digitize(P, [-0.5, 0.5]) if kind in VOTING_CLASSIFIERS else P
    model.fit(
        X,
        target_for(model, Y),
        pred_features=predictions,
        sample_weight=weights,
        groups=np.arange(90) // 3,
    )
    return model, outputs(model, X + 0.1, predictions)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("role", ["kernel", "distance", "loss", "aggregator", "all"])
@pytest.mark.parametrize("kind", [MIX, mixcobra.GradientCOBRA, *VOTING_CLASSIFIERS])
def test_a_twin_of_a_built_in_gives_the_same_answer(kind, role, weights):
    classifying = kind in VOTING_CLASSIFIERS
    twins = {
        "kernel": lambda D: np.exp(-D),
        "distance": lambda x, y: cdist(
            x, y, "hamming" if kind is mixcobra.CombinedClassifier else "euclidean"
        ),
        "loss": lambda truth, guess: np.mean((truth - guess) ** 2) * (3 if classifying else 1),
        "aggregator": Shares() if classifying else Mean(),
    }
    own, own_outputs = fitted(kind, weights, **(twins if role == "all" else {role: twins[role]}))
    built_in, expected = fitted(kind, weights)
    assert_allclose(scores(own), scores(built_in), rtol=1e-8)
    assert_allclose(own_outputs, expected, rtol=1e-8)
    queries = own.pred_l_[:5]
    assert_allclose(
        own.explain(X[:5], pred_X=queries).weights, built_in.explain(X[:5], pred_X=queries).weights
    )


@pytest.mark.parametrize(
    "twin", [{"kernel": lambda D: np.maximum(1 - D, 0)}, {"aggregator": Mean()}]
)
def test_the_fallback_holds_beside_own_components(twin):
    own, built_in = (fitted(**{"kernel": "triangular"} | extra) for extra in (twin, {}))
    assert_allclose(scores(own[0]), scores(built_in[0]))
    assert_allclose(own[0].predict(X + 99, P), Y.mean())


def test_an_infinite_distance_times_zero_is_zero_beside_own_components():
    def walled(x, y):
        return np.where(np.arange(len(y)) % 7, cdist(x, y), np.inf)

    own, built_in = (
        fitted(distance=walled, alpha_list=[0, 1], **extra)[0]
        for extra in ({"aggregator": Mean()}, {})
    )
    assert_allclose(scores(own), scores(built_in))


def test_an_own_aggregator_still_gets_weights_for_a_far_query():
    own, built_in = fitted(aggregator=Mean())[0], fitted()[0]
    assert_allclose(own.predict(X + 1e4, P), built_in.predict(X + 1e4, P))


def test_a_registered_aggregator_may_ignore_the_weights():
    @core.AggregatorFactory.register("middle")
    class Middle(core.BaseAggregator):
        def aggregate(self, values, weights=None, **kwargs):
            return float(np.median(values))

    try:
        assert_allclose(fitted(aggregator="middle")[1], np.median(Y))
    finally:
        core.AggregatorFactory.unregister("middle")


def test_a_subclass_that_overrides_a_built_in_is_called():
    class Narrow(core.RadialKernel):
        def __call__(self, D):
            return super().__call__(2 * D)

    class Long(core.EuclideanDistance):
        def matrix(self, x, y):
            return 2 * super().matrix(x, y)

    class Double(core.MSELoss):
        def __call__(self, y_true, y_pred):
            return 2 * super().__call__(y_true, y_pred)

    class Shifted(core.WeightedMeanAggregator):
        def aggregate(self, values, weights=None, **kwargs):
            return super().aggregate(values, weights) + 100

    class Contrary(core.WeightedVoteAggregator):
        def aggregate(self, values, weights=None, **kwargs):
            return 2

    doubled = scores(fitted(alpha_list=2 * GRID, beta_list=2 * GRID)[0])
    assert_allclose(scores(fitted(kernel=Narrow())[0]), doubled)
    assert_allclose(scores(fitted(distance=Long())[0]), doubled)
    assert_allclose(scores(fitted(loss=Double())[0]), 2 * scores(fitted()[0]))
    assert (fitted(aggregator=Shifted())[1] > 90).all()
    assert (fitted(mixcobra.CombinedClassifier, aggregator=Contrary())[1] == [0, 0, 1]).all()


def test_a_loss_sees_whole_folds():
    model = MIX(alpha_list=1, beta_list=1, loss=lambda truth, _: len(truth), n_cv=3).fit(
        X, Y, pred_features=P
    )
    assert scores(model) == pytest.approx([30])


@pytest.mark.parametrize("loss", [zero_one_loss, lambda truth, guess: np.mean(truth != guess)])
def test_a_loss_written_for_labels_gets_labels(loss):
    own, built_in = (
        fitted(mixcobra.MixCOBRAClassifier, loss=choice)[0] for choice in (loss, "zero_one")
    )
    assert_allclose(scores(own), scores(built_in))


def test_an_own_normalizer_stands_in_for_the_standard_one():
    assert_allclose(fitted(normalizer=StandardScaler())[1], fitted()[1])


def test_own_optimizers():
    class Diagonal(core.BaseSearchOptimizer):
        def __init__(self, param_grid):
            super().__init__()
            self.points = np.column_stack(list(param_grid.values()))

        def candidates(self):
            return self.points

    class Simplex(core.BaseOptimizer):
        def optimize(self, objective, init_param=None):
            result = minimize(objective, init_param, method="Nelder-Mead")
            return {"x": result.x, "score": result.fun}

    class Sign(core.BaseGradientOptimizer):
        def step(self, x, lr, grad, state):
            return x - lr * np.sign(grad), state

    grid = scores(fitted()[0])
    assert_allclose(scores(fitted(optimizer=Diagonal)[0]), np.diag(grid.reshape(5, 5)))
    for settings in (
        {"optimizer": Simplex()},
        {"optimizer": Sign},
        {"optimizer": "gd", "kernel": lambda D: np.exp(-D)},
    ):
        assert fitted(**settings)[0].optimization_outputs_["score"] <= grid.min()


def test_own_base_models_need_only_fit_and_predict():
    class First(core.BaseEstimator):
        def fit(self, x, y):
            return self

        def predict(self, x):
            return x[:, 0]

    model = quick(estimators=[First()]).fit(X, Y)
    assert_array_equal(model.pred_l_[:, 0], model.X_l_[:, 0])


@pytest.mark.parametrize("role", ["kernel", "distance", "loss"])
def test_an_exception_reaches_the_caller_as_itself(role):
    error = ZeroDivisionError("mine")

    def broken(*_):
        raise error

    big_X, big_y, big_P = problem(600)
    with pytest.raises(ZeroDivisionError) as caught:
        quick(**{role: broken}).fit(big_X, big_y, pred_features=big_P)
    assert caught.value is error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": lambda D: D[0]}, "kernel returned shape"),
        ({"distance": lambda x, y: cdist(y, x)}, "distance matrix"),
        ({"distance": lambda x, y: -cdist(x, y)}, "0 or more"),
        ({"loss": lambda *_: np.nan}, "no candidate has a finite score"),
    ],
)
def test_a_bad_result_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(**settings)


def test_own_components_never_see_a_whole_matrix():
    big_X, big_y, big_P = problem(4000)
    model = MIX(
        alpha_list=1,
        beta_list=[1, 2],
        kernel=lambda D: 1 / (1 + D),
        distance=cdist,
        loss=lambda t, p: abs(t - p).max(),
    )
    tracemalloc.start()
    model.fit(big_X, big_y, pred_features=big_P).predict(big_X, big_P)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 10
