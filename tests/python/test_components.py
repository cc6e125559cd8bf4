"""The factories, and the built-in components called directly."""

import numpy as np
import oracle
import pytest
from helpers import problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from mixcobra import core

NAMES = {
    core.DistanceFactory: "euclidean l2 sqeuclidean manhattan l1 minkowski lp cosine hamming",
    core.KernelFactory: "radial gaussian rbf exponential reverse_cosh cauchy "
    "epanechnikov triangular biweight triweight naive cobra",
    core.KernelAdapterFactory: "one_parameter two_parameter",
    core.AggregatorFactory: "weighted_mean wm weighted_vote wv",
    core.LossFactory: "mse l2 squared_error mae l1 huber quantile "
    "log_loss cross_entropy hinge zero_one poisson gamma tweedie",
    core.OptimizerFactory: "grid adaptive gd grad momentum adam",
    core.CVFactory: "kfold stratified_kfold time_series tscv",
    core.SplitterFactory: "split_overlap holdout random_holdout",
    core.NormalizerFactory: "standard zscore minmax max_abs",
}


@pytest.mark.parametrize("factory", NAMES)
def test_a_factory_has_its_built_ins(factory):
    assert factory.available() == sorted(NAMES[factory].split())
    for name in factory.available():
        assert type(factory.create(f" {name.upper()} ")).__name__ == factory.info(name)["class"]
    with pytest.raises(KeyError, match=f"'nothing' is not registered.*{factory.available()[0]}"):
        factory.create("nothing")


def test_registering_again_is_fine_but_taking_a_name_is_not():
    def define():
        @core.KernelFactory.register("flat", "level", categories="toy")
        class Flat(core.BaseKernel):
            def __call__(self, D):
                return np.ones_like(D)

        return Flat

    define()
    assert define() is core.KernelFactory.get_class("flat")
    assert core.KernelFactory.available_by_category("toy") == ["flat", "level"]
    with pytest.raises(ValueError, match="already registered"):
        core.KernelFactory.register("fresh", "rbf")(define())
    for name in ("flat", "level"):
        core.KernelFactory.unregister(name)
    assert not any(map(core.KernelFactory.contains, ("flat", "fresh")))
    assert core.OptimizerFactory.supports("adam", "gradient")
    assert not core.OptimizerFactory.supports("adaptive", "gradient")


def test_scikit_learns_models_are_found_by_name():
    assert core.EstimatorFactory.create("ridge", alpha=3).alpha == 3
    assert {"mlp_regressor", "linear_svc", "gaussian_nb", "pls_regression", "mean"} <= set(
        core.EstimatorFactory.available()
    )
    assert "k_means" not in core.EstimatorFactory.available()
    X, y, _ = problem(20)
    assert_allclose(
        core.SklearnEstimator(Ridge, alpha=2).fit(X, y).predict(X), Ridge(2).fit(X, y).predict(X)
    )


@pytest.mark.parametrize("name", oracle.DISTANCES)
def test_distances_match_scipy(name):
    x, y = np.random.default_rng(0).integers(1, 5, (2, 700, 9))
    assert_allclose(
        core.DistanceFactory.create(name).matrix(x, y),
        oracle.DISTANCES[name](x, y),
        rtol=1e-13,
        atol=1e-15,
    )


def test_distances_that_others_get_wrong():
    euclidean = core.EuclideanDistance().matrix
    assert euclidean([[1.7e9]], [[1.7e9 + 10]]) == 10
    assert euclidean(np.uint8([[0]]), np.uint8([[200]])) == 200
    assert core.MinkowskiDistance(np.inf).matrix([[0, 0]], [[3, 4]]) == 4
    assert core.CosineDistance().matrix([[1e-7, 0]], [[1e-7, 0]]) == 0
    assert core.HammingDistance().matrix([["a", "b"]], [["a", "c"]]) == 0.5
    far = problem(50)[0] + 1e9
    assert not np.diag(euclidean(far, far)).any()


@pytest.mark.parametrize("name", oracle.KERNELS)
def test_kernels_match_their_formulas(name):
    D = np.linspace(0, 6, 25).reshape(5, 5).T
    assert_allclose(core.KernelFactory.create(name)(D), oracle.KERNELS[name](D), rtol=1e-14)
    assert core.KernelFactory.create(name)(np.inf) == 0


def test_losses_match_scikit_learn():
    random = np.random.default_rng(0)
    y, guess = random.normal(size=(2, 30))
    labels, shares = np.arange(30) % 3, random.dirichlet(np.ones(3), 30)
    assert core.MSELoss()(y, guess[:, None]) == pytest.approx(metrics.mean_squared_error(y, guess))
    assert core.MAELoss()(y, guess) == pytest.approx(metrics.mean_absolute_error(y, guess))
    assert core.QuantileLoss(0.9)(y, guess) == pytest.approx(
        metrics.mean_pinball_loss(y, guess, alpha=0.9)
    )
    assert core.HuberLoss(2)([5, 1], [0, 0]) == (8 + 0.5) / 2
    assert core.LogLoss()(np.array(list("abc"))[labels], shares) == pytest.approx(
        metrics.log_loss(labels, shares)
    )
    assert core.LogLoss()(y > 0, shares[:, 0]) == pytest.approx(
        metrics.log_loss(y > 0, shares[:, 0])
    )
    assert core.HingeLoss()(np.sign(y), guess) == pytest.approx(
        metrics.hinge_loss(np.sign(y), guess)
    )
    assert core.HingeLoss()(labels, shares) == pytest.approx(metrics.hinge_loss(labels, shares))
    assert core.ZeroOneLoss()(["a", "b", "b"], ["a", "a", "b"]) == pytest.approx(1 / 3)


def test_the_weighted_mean():
    mean, values = core.AggregatorFactory.create("wm"), [10.0, 20.0, 30.0]
    assert mean.aggregate(values, [0.8, 0.1, 0.1]) == pytest.approx(13)
    assert mean.aggregate([10, 20], [1e-9, 0]) == mean.aggregate([10, 20], [5e-324, 0]) == 10
    assert mean.aggregate([10, 20], [1e308, 1e308]) == 15
    assert mean.aggregate(values) == mean.aggregate(values, np.zeros(3)) == 20
    assert mean.aggregate(values, np.zeros(3), fallback=15.0) == 15
    rows = [[1, np.nan, 3], [np.inf, 1, -np.inf], [0, 0, 0]]
    assert_allclose(mean.aggregate_matrix(values, rows, fallback=-1), [25, 20, -1])
    assert_allclose(mean.aggregate_proba([[1, 0], [0.5, 0.5]], [1, 3]), [0.625, 0.375])


def test_the_weighted_vote():
    vote, labels = core.AggregatorFactory.create("wv"), np.array(["no", "yes", "yes", "no"])
    assert vote.aggregate(labels, [0.1, 0.4, 0.3, 0.2]) == "yes"
    assert vote.aggregate(labels) == vote.aggregate(labels, [np.nan] * 4) == "no"
    assert_allclose(
        vote.aggregate_proba(labels, [0.1, 0.4, 0.3, 0.2], ["yes", "maybe", "no"]), [0.7, 0, 0.3]
    )
    rows = [[np.inf, 1, 0, 0], [1e-300, 0, 0, 0]]
    assert list(vote.aggregate_matrix(labels, rows)) == ["yes", "no"]
    assert_allclose(vote.aggregate_proba_batch(labels, rows), [[0, 1], [1, 0]])


@pytest.mark.parametrize("name", ["wm", "wv"])
def test_aggregators_check_lengths(name):
    aggregator = core.AggregatorFactory.create(name)
    with pytest.raises(ValueError, match="empty"):
        aggregator.aggregate([], [])
    with pytest.raises(ValueError, match="weights"):
        aggregator.aggregate([1, 2], [1])
    for weights in ([1, 1], [[1, 1, 1]]):
        with pytest.raises(ValueError, match="weights"):
            aggregator.aggregate_matrix([1, 2], weights)


def test_normalizers_adapters_and_splitters():
    X, y, _ = problem(20)
    assert_allclose(
        core.StandardNormalizer().fit_transform(X), (X - X.mean(axis=0)) / X.std(axis=0)
    )
    assert_allclose(core.MinMaxNormalizer().fit_transform(y), (y - y.min()) / np.ptp(y))
    assert_allclose(core.MaxAbsNormalizer().fit_transform(X), X / abs(X).max())
    assert_allclose(core.TwoParameterKernelAdapter(2, 3).transform(X, X**2), 2 * X + 3 * X**2)
    assert_array_equal(core.OneParameterKernelAdapter(2).transform(X), 2 * X)
    holdout = core.RandomHoldoutSplitter(0.3, 0).split(X, y)
    assert (len(holdout.train_idx), len(holdout.eval_idx)) == (14, 6)
    assert [list(fold.eval_idx) for fold in core.TimeSeriesCV(2, 3).split(X)] == [
        [3, 4, 5],
        [6, 7, 8],
    ]
    assert len(cross_val_score(Ridge(), X, y, cv=core.KFoldCV(4))) == 4
