"""The methods as they are defined, with whole matrices and no cleverness."""

import numpy as np
from scipy.spatial.distance import cdist

DISTANCES = {
    "euclidean": cdist,
    "sqeuclidean": lambda x, y: cdist(x, y, "sqeuclidean"),
    "manhattan": lambda x, y: cdist(x, y, "cityblock"),
    "minkowski": lambda x, y: cdist(x, y, "minkowski", p=3),
    "cosine": lambda x, y: cdist(x, y, "cosine"),
    "hamming": lambda x, y: cdist(x, y, "hamming"),
}
KERNELS = {
    "rbf": lambda d: np.exp(-d),
    "exponential": lambda d: np.exp(-d),
    "reverse_cosh": lambda d: 1 / np.cosh(d),
    "cauchy": lambda d: 1 / (1 + d),
    "epanechnikov": lambda d: np.maximum(1 - d, 0),
    "triangular": lambda d: np.maximum(1 - d, 0),
    "biweight": lambda d: np.maximum(1 - d, 0) ** 2,
    "triweight": lambda d: np.maximum(1 - d, 0) ** 3,
    "naive": lambda d: 1.0 * (d < 1),
    "cobra": lambda d: 1.0 * (d < 0.5),
}
#: From residuals, prediction minus truth, to losses.
RESIDUAL_LOSSES = {
    "mse": np.square,
    "mae": np.abs,
    "huber": lambda r: np.where(abs(r) <= 1, r**2 / 2, abs(r) - 0.5),
    "quantile": lambda r: abs(r) / 2,
}
CLASS_LOSSES = ["mse", "mae", "huber", "log_loss", "hinge", "zero_one"]


def row_losses(name, truth, predicted):
    """`truth` is a vector of values, or one-hot rows."""
    if truth.ndim == 1:
        return RESIDUAL_LOSSES[name](predicted - truth)
    own, rival = (truth * predicted).sum(axis=1), ((1 - truth) * predicted).max(axis=1)
    if name == "log_loss":
        return -np.log(np.maximum(own, 1e-12))
    if name == "hinge":
        return 1 - (own - rival)
    if name == "zero_one":
        winners = (predicted > predicted.max(axis=1, keepdims=True) - 1e-9).argmax(axis=1)
        return 1.0 * (winners != truth.argmax(axis=1))
    return RESIDUAL_LOSSES[name](predicted - truth).sum(axis=1) / (2 if truth.shape[1] == 2 else 1)


def vote(closeness, truth, weights):
    closeness = np.where(closeness.any(axis=1, keepdims=True), closeness, 1) * weights
    return closeness / closeness.sum(axis=1, keepdims=True) @ truth


def truth_of(model):
    if hasattr(model, "classes_"):
        return 1.0 * (model.y_l_[:, None] == model.classes_)
    return model.y_l_


def score(model, closeness, loss="mse", weights=None):
    """The mean over folds of the mean loss, for a matrix of kernel weights between the voters."""
    truth = truth_of(model)
    weights = np.ones(len(truth)) if weights is None else weights
    means = []
    for train, held_out in model.cv_folds_:
        predicted = vote(closeness[np.ix_(held_out, train)], truth[train], weights[train])
        means.append(
            np.average(row_losses(loss, truth[held_out], predicted), weights=weights[held_out])
        )
    return np.mean(means)


def mixed_distances(model, distance):
    """The voters' mixed distances for each candidate in the history."""
    history, measure = model.optimization_outputs_["history"], DISTANCES[distance]
    inputs, predictions = model.X_l_norm_, model.Y_l_norm_
    if "bandwidth" in history:
        joined = predictions if inputs is None else np.hstack([inputs, predictions])
        matrix = measure(joined, joined)
        return [bandwidth * matrix for bandwidth in history["bandwidth"]]
    u, v = measure(inputs, inputs), measure(predictions, predictions)
    return [
        alpha * u + beta * v for alpha, beta in zip(history["alpha"], history["beta"], strict=True)
    ]


def agreement(queries, voters, epsilon, min_agree):
    return 1.0 * ((abs(queries[:, None] - voters) <= epsilon).sum(axis=2) >= min_agree)
