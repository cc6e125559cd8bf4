"""Losses: what cross-validation minimises. The built-in ones compute in Rust."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from .. import _mixcobra
from .._data.arrays import Floats, Labels, as_floats, code_labels
from ._component import BuiltIn, Component, Named, Outcomes, overrides, parameters_of, resolve
from .factory import BaseFactory

__all__ = [
    "BaseLoss",
    "FunctionLoss",
    "GammaLoss",
    "HingeLoss",
    "HuberLoss",
    "LogLoss",
    "LossFactory",
    "MAELoss",
    "MSELoss",
    "PoissonLoss",
    "QuantileLoss",
    "ScorerLoss",
    "TweedieLoss",
    "ZeroOneLoss",
]


class BaseLoss(Component, ABC):
    #: What a classifier passes: "proba" for one-hot truth and probabilities, or "labels". With
    #: None, the loss gets probabilities if its value depends on them, and otherwise labels.
    response: str | None = None

    @abstractmethod
    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike) -> float:
        """The mean loss of some rows."""


class LossFactory(BaseFactory[BaseLoss]):
    """The registry of losses."""


class FunctionLoss(BaseLoss):
    """A plain `function(y_true, y_pred, **params)`."""

    def __init__(self, function: Callable[..., float], **params: Any) -> None:
        self.function = function
        self.arguments = params

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike) -> float:
        return self.function(y_true, y_pred, **self.arguments)


class ScorerLoss(BaseLoss):
    """Minus a scikit-learn scorer, or minus the scorer of that name, such as "roc_auc"."""

    response = "proba"

    def __init__(self, scorer: str | Callable[..., float]) -> None:
        self.scorer = scorer

    @property
    def takes_weights(self) -> bool:
        # One-vs-one AUC has the parameter, but refuses it beyond two classes.
        one_vs_one = isinstance(self.scorer, str) and "_ovo" in self.scorer
        return scorer_takes(self.scorer, "sample_weight") and not one_vs_one

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike) -> float:
        return self.of_classes(
            None if np.ndim(y_true) == 1 else np.arange(np.shape(y_true)[1]), y_true, y_pred
        )

    def of_classes(
        self, classes: Labels | None, y_true: Any, y_pred: Any, sample_weight: Floats | None = None
    ) -> float:
        """With `classes`, `y_true` is one-hot and `y_pred` holds probabilities."""
        from sklearn import config_context
        from sklearn.metrics import get_scorer

        scorer = get_scorer(self.scorer)
        model: Any = _Values()
        if classes is not None:
            model = _Probabilities()
            model.classes_ = (
                _labels_for(scorer, classes) if isinstance(self.scorer, str) else classes
            )
            y_true = model.predict(y_true)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        with config_context(enable_metadata_routing=False, skip_parameter_validation=True):
            return -float(scorer(model, y_pred, y_true, **weights))


def _metric(scorer: Any) -> Any:
    """The function inside a scorer of `make_scorer`; any other scorer itself."""
    return getattr(scorer, "_score_func", scorer)


def scorer_takes(scorer: Any, parameter: str) -> bool:
    """Whether the metric of a scorer, or of the scorer of that name, has the parameter."""
    from sklearn.metrics import get_scorer

    return parameter in parameters_of(_metric(get_scorer(scorer)))


def _labels_for(scorer: Any, classes: Labels) -> Labels:
    """The labels that a named scorer sees: y's own, or their positions where it would refuse them.

    So "f1" takes the label 1 as the positive class, and the second class if there is no such label.
    """
    usable = classes.dtype.kind in "iufb" and (1 in classes or _measures_values(scorer))
    return 1 * classes if usable else np.arange(len(classes))


def _measures_values(scorer: Any) -> bool:
    return bool(_metric(scorer).__module__ == "sklearn.metrics._regression")


class _Values(RegressorMixin, BaseEstimator):
    """An estimator that returns X, so that a scorer can score ready-made predictions."""

    def predict(self, X: Any) -> Any:
        return X


class _Probabilities(ClassifierMixin, BaseEstimator):
    def predict(self, X: Any) -> Any:
        return self.classes_[np.argmax(X, axis=1)]

    def predict_proba(self, X: Any) -> Any:
        return X


#: Scorers that equal a built-in loss up to a constant, which is far quicker.
_VALUE_SCORERS = {"neg_mean_squared_error": "mse", "neg_mean_absolute_error": "mae"}
_CLASS_SCORERS = {"neg_log_loss": "log_loss", "accuracy": "zero_one"}


def as_loss(
    choice: Any, params: Mapping[str, Any] | None, classes: Labels | None = None
) -> BaseLoss:
    """From a registry name, a loss, a function, a scorer or a scorer's name."""
    if isinstance(choice, str) and not LossFactory.contains(choice):
        from sklearn.metrics import get_scorer, get_scorer_names

        name = choice.strip().lower()
        if name in get_scorer_names():
            numeric = classes is None or classes.dtype.kind in "iufb"
            if not numeric and _measures_values(get_scorer(name)):
                raise ValueError(
                    f"the loss {name!r} does not suit y: it subtracts labels, and these are not "
                    "numbers. For the squared error of the probabilities, pass loss='mse'"
                )
            built_in = _VALUE_SCORERS if classes is None else _CLASS_SCORERS
            choice = built_in.get(name, ScorerLoss(name))
    elif callable(choice):
        # A scorer is called as (estimator, X, y), and a loss as (y_true, y_pred).
        names = list(parameters_of(choice))
        if names[:1] == ["estimator"] or names[1:3] == ["X", "y"]:
            choice = ScorerLoss(choice)
    return resolve("loss", choice, params, LossFactory, "__call__", FunctionLoss)


class _RustLoss(BuiltIn, BaseLoss):
    response = "proba"
    _name: str

    def _named(self) -> Named:
        return Named(self._name, 0.0)

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike) -> float:
        truth, guess = np.asarray(y_true), np.asarray(y_pred)
        truth, guess = [side.ravel() if side.shape[1:] == (1,) else side for side in (truth, guess)]
        if truth.shape[:1] != guess.shape[:1] or truth.size == 0:
            raise ValueError(f"y_true {truth.shape} and y_pred {guess.shape} must share their rows")
        return float(self._of_rows(truth, guess).mean())

    def _of_rows(self, truth: Any, guess: Any) -> Floats:
        if truth.shape != guess.shape:
            raise ValueError(f"y_true {truth.shape} and y_pred {guess.shape} differ in shape")
        return self._of(self._measure(as_floats(truth, "y_true"), as_floats(guess, "y_pred")))

    def _measure(self, truth: Floats, guess: Floats) -> Floats:
        return guess - truth

    def _of(self, values: Floats) -> Floats:
        return _mixcobra.loss_of_values(self._named(), values.ravel())


class _ClassLoss(_RustLoss):
    """Also takes a matrix of probabilities, beside one-hot rows, column numbers or labels."""

    def _of_rows(self, truth: Any, guess: Any) -> Floats:
        if guess.ndim != 2:
            return self._of_vectors(truth, guess)
        count = guess.shape[1]
        codes = truth.argmax(axis=1) if truth.ndim == 2 else code_labels(truth, np.arange(count))
        if (codes < 0).any():
            classes, codes = np.unique(truth, return_inverse=True)
            if len(classes) != count:
                raise ValueError(f"y_true has {len(classes)} labels for {count} probabilities")
        return _mixcobra.loss_of_rows(
            self._named(), Outcomes(codes, count), as_floats(guess, "y_pred")
        )

    def _of_vectors(self, truth: Any, guess: Any) -> Floats:
        return super()._of_rows(truth, guess)


def built_in_loss(loss: BaseLoss) -> Named | None:
    """The crate's name for the loss, unless it is a user's own."""
    if isinstance(loss, _RustLoss) and not overrides(loss, _RustLoss, "__call__"):
        return loss._named()
    return None


@LossFactory.register("mse", "l2", "squared_error")
class MSELoss(_RustLoss):
    """The squared error. It tunes a classifier by the Brier score."""

    _name = "mse"


@LossFactory.register("mae", "l1")
class MAELoss(_RustLoss):
    """The absolute error."""

    _name = "mae"


@LossFactory.register("huber")
class HuberLoss(_RustLoss):
    """Half the squared error up to `delta`, and linear beyond."""

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = delta

    def _named(self) -> Named:
        return Named("huber", float(as_floats(self.delta, "delta", 0)))


@LossFactory.register("quantile")
class QuantileLoss(_RustLoss):
    """The pinball loss of the quantile `tau`."""

    def __init__(self, tau: float = 0.5) -> None:
        self.tau = tau

    def _named(self) -> Named:
        return Named("quantile", float(as_floats(self.tau, "tau", 0)))


class Deviance(_RustLoss):
    """The deviance of a positive mean, for targets whose variance grows as `mean ** power`."""

    power: float

    def _named(self) -> Named:
        return Named(self._name, float(as_floats(self.power, "power", 0)))

    def _of_rows(self, truth: Any, guess: Any) -> Floats:
        if truth.shape != guess.shape:
            raise ValueError(f"y_true {truth.shape} and y_pred {guess.shape} differ in shape")
        targets = Outcomes(as_floats(truth, "y_true").ravel())
        means = as_floats(guess, "y_pred").reshape(-1, 1)
        return _mixcobra.loss_of_rows(self._named(), targets, means)


@LossFactory.register("poisson")
class PoissonLoss(Deviance):
    """The Poisson deviance, for counts and rates."""

    _name, power = "poisson", 1.0


@LossFactory.register("gamma")
class GammaLoss(Deviance):
    """The gamma deviance, for positive amounts."""

    _name, power = "gamma", 2.0


@LossFactory.register("tweedie")
class TweedieLoss(Deviance):
    """The Tweedie deviance. A `power` between 1 and 2 suits amounts that are often 0."""

    _name = "tweedie"

    def __init__(self, power: float = 1.5) -> None:
        self.power = power


def as_deviance(loss: BaseLoss) -> BaseLoss:
    """The built-in deviance that scikit-learn's metric or scorer stands for, or else `loss`."""
    from sklearn import metrics

    if type(loss) is FunctionLoss:
        metric, params = loss.function, loss.arguments
    elif type(loss) is ScorerLoss:
        scorer = metrics.get_scorer(loss.scorer)
        metric, params = _metric(scorer), getattr(scorer, "_kwargs", {})
    else:
        return loss
    if metric is metrics.mean_poisson_deviance and not params:
        return PoissonLoss()
    if metric is metrics.mean_gamma_deviance and not params:
        return GammaLoss()
    is_tweedie = metric is metrics.mean_tweedie_deviance or metric is metrics.d2_tweedie_score
    if is_tweedie and params.keys() == {"power"} and 1 <= params["power"] <= 3:
        return TweedieLoss(params["power"])
    return loss


@LossFactory.register("log_loss", "cross_entropy")
class LogLoss(_ClassLoss):
    """Minus the log of the true class's probability. Or vectors: 0 or 1, and P(y = 1)."""

    _name = "log_loss"

    def _of_vectors(self, truth: Any, guess: Any) -> Floats:
        truth, guess = as_floats(truth, "y_true", 1), as_floats(guess, "y_pred", 1)
        if not ((truth >= 0) & (truth <= 1)).all():
            raise ValueError("beside a vector of probabilities, y_true must lie between 0 and 1")
        losses: Floats = truth * self._of(guess) + (1 - truth) * self._of(1 - guess)
        return losses


@LossFactory.register("hinge")
class HingeLoss(_ClassLoss):
    """max(0, 1 - the true class's margin). Or vectors: -1 or 1, and a decision value."""

    _name = "hinge"

    def _measure(self, truth: Floats, guess: Floats) -> Floats:
        return truth * guess


@LossFactory.register("zero_one")
class ZeroOneLoss(_ClassLoss):
    """The share of wrong labels."""

    _name = "zero_one"

    def _of_vectors(self, truth: Any, guess: Any) -> Floats:
        return self._of(as_floats(truth == guess, "y_pred", 1))
