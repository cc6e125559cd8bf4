"""Other packages, timed through their public calls. Slow searches are scaled up from a sample."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import gradientcobra.gradientcobra
import gradientcobra.mixcobra
import kfc_procedure.cobra as kfc
import numpy as np
from pycobra.cobra import Cobra
from report import seconds
from workloads import QUIET, Floats, Problem


def scaled(fit: Callable[[Floats], object], axes: int, points: int = 300) -> float:
    """Set-up time, plus the time of `points ** axes` candidates measured on some dozens."""
    few = 5 if axes == 2 else 25
    fit(np.ones(1))  # compiles what the peer compiles
    one, many = (
        seconds(lambda count=count: fit(np.linspace(0.1, 10, count))) for count in (1, few)
    )
    return one + (many - one) / (few**axes - 1) * (points**axes - 1)


def kfc_default_fit(X: Floats, y: Floats) -> float:
    def fit(grid: Floats) -> None:
        kfc.MixCOBRARegressor(
            alpha_list=grid, beta_list=grid, optimizer_params=QUIET, random_state=0
        ).fit(X, y)

    # The base models take longer than dozens of candidates, so the sample has to be larger.
    one, many = (
        seconds(lambda count=count: fit(np.linspace(0.001, 10, count))) for count in (1, 25)
    )
    return one + (many - one) / (25**2 - 1) * (300**2 - 1)


def kfc_mix(problem: Problem, grid: Floats, **settings: Any) -> Any:
    """It has no working pred_features, so six trivial models stand in for the real ones."""
    model = kfc.MixCOBRARegressor(
        ["ridge"] * 6,
        alpha_list=grid,
        beta_list=grid,
        optimizer_params=QUIET,
        random_state=0,
        **settings,
    )
    return model.fit(problem.X[:50], problem.y[:50], X_l=problem.X, y_l=problem.y)


def gradientcobra_mix(
    problem: Problem, grid: Floats, one_parameter: bool = False, **settings: Any
) -> None:
    model = gradientcobra.mixcobra.MixCOBRARegressor(
        0, alpha_list=grid, beta_list=grid, bandwidth_list=grid, show_progress=False, **settings
    )
    model.fit(problem.X, problem.y, Pred_features=problem.P, one_parameter=one_parameter)


def kfc_gradient_cobra(problem: Problem, grid: Floats | None, **settings: Any) -> None:
    model = kfc.GradientCOBRA(
        bandwidth_list=grid, optimizer_params=QUIET, random_state=0, **settings
    )
    model.fit(problem.P, problem.y, as_predictions=True)


def gradientcobra_gradient_cobra(problem: Problem, grid: Floats | None, opt_method: str) -> None:
    model = gradientcobra.gradientcobra.GradientCOBRA(
        0, bandwidth_list=grid, opt_method=opt_method, show_progress=False
    )
    model.fit(problem.P, problem.y, as_predictions=True)


def kfc_combined_classifier(labels: Any, y: Any, grid: Floats) -> None:
    kfc.CombinedClassifier(bandwidth_list=grid, optimizer_params=QUIET, random_state=0).fit(
        labels, y, as_predictions=True
    )


class _Column:
    """A model whose predictions are already a column of its input."""

    def __init__(self, column: int) -> None:
        self.column = column

    def predict(self, P: Floats) -> Floats:
        return P[:, self.column]


def pycobra_query(problem: Problem, epsilon: float) -> float:
    """The time of one prediction. Its search makes one for each row and candidate."""
    model = Cobra(epsilon=epsilon)
    model.fit(
        problem.P,
        problem.y,
        default=False,
        X_k=problem.P,
        y_k=problem.y,
        X_l=problem.P,
        y_l=problem.y,
    )
    for column in range(problem.P.shape[1]):
        model.load_machine(str(column), _Column(column))
    model.load_machine_predictions()
    with contextlib.redirect_stdout(io.StringIO()):
        return seconds(lambda: model.predict(problem.P[:20])) / 20
