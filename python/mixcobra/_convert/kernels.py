"""Models that compare a query with training rows: kernel machines and nearest neighbours."""

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from .._data.arrays import Floats, one_hot
from .chain import Chain, Unsupported, floats, matrix
from .registry import CLASSES, NUMBERS, convert, from_log_odds

#: The crate's name for each of scikit-learn's metrics.
_DISTANCES = {
    "euclidean": "Euclidean",
    "l2": "Euclidean",
    "manhattan": "Manhattan",
    "l1": "Manhattan",
    "cityblock": "Manhattan",
    "chebyshev": {"Minkowski": {"p": np.inf}},
}


@NUMBERS.register("sklearn", "SVR NuSVR")
def _support_vectors(model: Any, chain: Chain) -> None:
    _svm(model, chain, [(0, 0, _dense(model.dual_coef_)[0])])


@CLASSES.register("sklearn", "SVC NuSVC")
def _pairwise_votes(model: Any, chain: Chain, probabilities: bool) -> None:
    """Each pair of classes has a machine, whose sign is a vote."""
    if probabilities or model.break_ties:
        raise Unsupported(f"{type(model).__name__} gives probabilities, or breaks ties by scores")
    count, coefficients = len(model.classes_), _dense(model.dual_coef_)
    if count == 2:
        _svm(model, chain, [(0, 0, coefficients[0])])
        return from_log_odds(chain, False)
    starts, pairs = np.r_[0, np.cumsum(model.n_support_)], itertools.combinations(range(count), 2)
    firsts, seconds = np.transpose(list(pairs))
    # Each class's points have a row of coefficients for every other class.
    sums = [
        (pair, starts[own], coefficients[other - (other > own), starts[own] : starts[own + 1]])
        for pair, both in enumerate(zip(firsts, seconds, strict=True))
        for own, other in (both, both[::-1])
    ]
    _svm(model, chain, sums)
    chain.add("Apply", "Positive")
    chain.linear((one_hot(firsts, count) - one_hot(seconds, count)).T, np.arange(count))
    return None


def _svm(model: Any, chain: Chain, sums: list[tuple[int, int, Floats]]) -> None:
    # No public attribute holds the gamma that "scale" stood for.
    _machine(chain, model.support_vectors_, sums, model.intercept_, model, model._gamma)


@NUMBERS.register("sklearn", "KernelRidge")
def _kernel_ridge(model: Any, chain: Chain) -> None:
    weights = model.dual_coef_.reshape(len(model.dual_coef_), -1).T
    _weighted(chain, model.X_fit_, weights, np.zeros(len(weights)), model)


@NUMBERS.register("sklearn", "Nystroem")
def _landmarks(model: Any, chain: Chain) -> None:
    weights = model.normalization_
    _weighted(chain, model.components_, weights, np.zeros(len(weights)), model)


@NUMBERS.register("mixcobra", "LandmarkRidge")
def _landmark_ridge(model: Any, chain: Chain) -> None:
    scaler, landmarks, ridge = model.pipeline_
    convert(scaler, chain)
    # One product in place of two.
    weights = np.atleast_2d(ridge.coef_) @ landmarks.normalization_
    _weighted(chain, landmarks.components_, weights, np.ravel(ridge.intercept_), landmarks)


def _weighted(chain: Chain, points: Any, weights: Floats, intercepts: Floats, model: Any) -> None:
    if model.kernel_params:
        raise Unsupported(f"its {type(model).__name__} has kernel_params")
    sums = [(output, 0, row) for output, row in enumerate(weights)]
    gamma = 1 / chain.width if model.gamma is None else model.gamma
    _machine(chain, points, sums, intercepts, model, gamma)


def _machine(
    chain: Chain,
    points: Any,
    sums: list[tuple[int, int, Floats]],
    intercepts: Floats,
    model: Any,
    gamma: float,
) -> None:
    """Each of `sums` is an output, its first point, and coefficients. `model` names the kernel."""
    chain.require_numbers()
    if points.shape[0] == 0:
        return chain.linear(np.zeros((len(intercepts), chain.width)), intercepts)
    scale = {"gamma": float(gamma)}
    affine = scale | {"offset": 1.0 if model.coef0 is None else float(model.coef0)}
    power = {
        "Polynomial": affine | {"degree": 3.0 if model.degree is None else float(model.degree)}
    }
    kernels = {
        "rbf": {"Exponential": scale},
        "laplacian": {"Exponential": scale},
        "linear": {"Polynomial": {"gamma": 1.0, "offset": 0.0, "degree": 1.0}},
        "poly": power,
        "polynomial": power,
        "sigmoid": {"Sigmoid": affine},
    }
    if model.kernel not in kernels:
        raise Unsupported(f"its kernel is {model.kernel}")
    distance = "Manhattan" if model.kernel == "laplacian" else "SquaredEuclidean"
    contents = {
        "points": {"rows": matrix(_dense(points)), "distance": distance},
        "kernel": kernels[model.kernel],
        "sums": [
            {"output": output, "first_point": int(first), "coefficients": floats(coefficients)}
            for output, first, coefficients in sums
        ],
        "intercepts": floats(intercepts),
    }
    return chain.add("Kernel", contents, len(intercepts))


# scikit-learn has no public way to the training rows of these two.
@NUMBERS.register("sklearn", "KNeighborsRegressor")
def _neighbour_values(model: Any, chain: Chain) -> None:
    _neighbours(model, chain, model._y.reshape(len(model._y), -1))


@CLASSES.register("sklearn", "KNeighborsClassifier")
def _neighbour_classes(model: Any, chain: Chain, probabilities: bool) -> None:
    _neighbours(model, chain, one_hot(model._y, len(model.classes_)))


def _neighbours(model: Any, chain: Chain, targets: Floats) -> None:
    metric = model.effective_metric_
    distances = _DISTANCES | {"minkowski": {"Minkowski": {"p": float(model.p or 2)}}}
    if metric not in distances or model.metric_params or callable(model.weights):
        raise Unsupported(f"its neighbours are found by {metric}, or weighted by a function")
    chain.require_numbers()
    contents = {
        "points": {"rows": matrix(_dense(model._fit_X)), "distance": distances[metric]},
        "targets": matrix(targets),
        "count": int(model.n_neighbors),
        "by_distance": model.weights == "distance",
    }
    # Brute force expands the square of a distance. A search tree meets ties in an order of its own.
    if model._fit_method == "brute":
        chain.rounding.ties.append(contents)
    chain.add("Neighbours", contents, targets.shape[1])


def _dense(values: Any) -> Floats:
    return np.asarray(values.toarray() if sparse.issparse(values) else values)
