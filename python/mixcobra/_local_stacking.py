"""A cross-fitted stack whose weights vary with the MixCOBRA kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _mixcobra
from ._data.arrays import Floats, Rows, or_ones
from ._data.sample import Sample, Table
from ._data.settings import RandomSource
from ._engine import Candidate
from ._inspection import HELD_OUT_ROWS
from ._objective import Objective
from ._pool import defaults
from ._progress import Progress, Report, portion
from ._search import Search
from ._spaces import Spaces
from ._tasks import Regression
from .core.aggregators import WeightedMeanAggregator
from .core.distances import EuclideanDistance
from .core.estimators import EstimatorFactory
from .core.kernels import RadialKernel
from .core.losses import MSELoss
from .core.normalizers import BaseNormalizer, StandardNormalizer

_ALPHAS, _BETAS = (0.5, 2.0, 4.0, 8.0), (0.0, 3.0)
#: While the largest alpha is the best, it is doubled, up to this.
_MAX_ALPHA = 100.0
#: In units of one fully weighted row.
_PENALTIES = (0.25, 1.0, 3.0, 10.0, 30.0)
#: A candidate's weight falls by e for each time that this many rows' worth of loss separates it
#: from the best.
_TEMPERATURE = 50.0
#: Kernels with less than this share of the top one's weight are not worth their time in predict.
_LEAST_SHARE = 0.02
#: The input columns in the local fit, and their scale against the predictions.
_LOCAL_COLUMNS, _INPUT_SCALE = 12, 4.0
_TUNING_ROWS, _FOREST_ROWS = 1500, 5000
#: The rows that each of the default extra trees sees, which keeps them quick on large tables.
_TREE_ROWS = 20_000


class LocalStackingRegressor(Regression):
    """Stacking whose weights adapt to each query. Pick it when accuracy matters most.

    A non-negative stack of out-of-fold predictions comes first. Around each query, a ridge
    regression weighted by the MixCOBRA kernel then corrects it from the base predictions and the
    most important inputs; its penalty shrinks the correction to zero where the data do not
    support one. Several bandwidths and penalties are averaged by their held-out error.

    Parameters
    ----------
    estimators : list, optional
        `StackingRegressor`'s list of named estimators, or any form that `MixCOBRARegressor`
        takes. By default a scaled ridge, a scaled kernel ridge on 300 landmarks, extra trees,
        and deep and shallow histogram boosting.
    estimators_params : dict, optional
        Parameters for the base models, by label.
    cross_fit : int or splitter
        The folds that give out-of-fold predictions.
    cv : splitter, name, or list of index pairs, optional
        The folds that tune the local fit; by default leave-one-out.
    n_jobs : int
        Jobs for the base models.
    random_state : int, RandomState or Generator, optional
        Seeds the folds, and every base model that has no seed.

    Attributes
    ----------
    coef_, intercept_ : ndarray and float
        The global stack.
    column_weights_ : ndarray
        What multiplies each standardised input column in the distance.
    candidates_ : ndarray
        One row of alpha, beta, penalty and weight for each local fit that is averaged. What their
        weights leave short of 1 goes to the global stack alone.
    """

    _compares_inputs = True
    _default_cv = "loo"
    n_cv, split_ratio, overlap = 5, 0.5, 0.0

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        *,
        cross_fit: Any = 5,
        cv: Any = None,
        n_jobs: int | None = 1,
        random_state: RandomSource = None,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.cross_fit = cross_fit
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict(self, X: Table, pred_X: Table | None = None) -> Floats:
        """The corrected stack. `pred_X` gives the base predictions instead of the fitted models."""
        count, queries = self._queries(X, pred_X)
        out = np.empty(count)
        with Progress(f"Predicting {count:,} rows") as progress:
            for batch, rows in queries:
                out[batch] = self._point_predictions(rows, portion(progress, batch, count))[:, 0]
        return out

    def _default_estimators(self) -> list[Any]:
        return defaults.stacking_regressors()

    def _prepare(self) -> None:
        self.distance_, self.kernel_ = EuclideanDistance(), RadialKernel()
        self.aggregator_, self.loss_ = WeightedMeanAggregator(), MSELoss()

    def _normalisation(self) -> tuple[BaseNormalizer, float, float]:
        return StandardNormalizer(), 1.0, 1.0

    def _fit_spaces(
        self, spaces: Spaces, raw: Rows, sample: Sample, voters: Sample, models: int, seed: int
    ) -> None:
        """Gives both spaces unit variance, shared among the inputs by a forest's importances."""
        super()._fit_spaces(spaces, raw, sample, voters, models, seed)
        assert spaces.input_scaling is not None
        assert spaces.prediction_scaling is not None
        spaces.prediction_scaling = (*spaces.prediction_scaling[:2], models**-0.5)
        rows = np.random.default_rng(seed).permutation(len(voters))[:_FOREST_ROWS]
        inputs = spaces.normalise(*raw.take(rows)).inputs
        forest = EstimatorFactory.create(
            "extra_trees_regressor",
            n_estimators=30,
            min_samples_leaf=3,
            max_features=0.5,
            random_state=seed,
        )
        weights = (
            None
            if voters.weights is None or not voters.weights[rows].any()
            else voters.weights[rows]
        )
        # Rounding keeps the last digits of y, and so its units, from breaking ties between splits.
        targets = _standardised(spaces, voters.y[rows]).round(4)
        importances = forest.fit(inputs, targets, weights).feature_importances_
        self.column_weights_ = np.sqrt(np.maximum(importances, 0))
        center, spread, _ = spaces.input_scaling
        used = self.column_weights_ > 1e-6
        spread_by_weight = np.where(used, spread, 0) / np.where(used, self.column_weights_, 1)
        spaces.input_scaling = center, spread_by_weight, 1.0

    def _tune(self) -> Search:
        self._fit_stack()
        objective = self._objective()
        rows, _, shares = objective.scored_rows(_TUNING_ROWS)
        residuals = self._local()[1][rows]

        def losses(alphas: Sequence[float]) -> Floats:
            pairs = [(alpha, beta) for alpha in alphas for beta in _BETAS]
            corrections = self._held_out_corrections(_TUNING_ROWS, pairs, _PENALTIES)
            by_candidate: Floats = shares @ (corrections - residuals[:, None]) ** 2
            return by_candidate.reshape(len(alphas), -1)

        alphas, table = list(_ALPHAS), losses(_ALPHAS)
        while table.min(axis=1).argmin() == len(alphas) - 1 and 2 * alphas[-1] < _MAX_ALPHA:
            alphas.append(2 * alphas[-1])
            table = np.vstack([table, losses(alphas[-1:])])

        # The global stack alone competes as one more candidate.
        scores = np.append(table, shares @ residuals**2)
        excess = (scores - scores.min()) / max(scores.min(), 1e-300)
        weights = np.exp(-excess / (shares @ shares) / _TEMPERATURE)
        by_kernel = weights[:-1].reshape(-1, len(_PENALTIES))
        by_kernel[by_kernel.sum(axis=1) < _LEAST_SHARE * by_kernel.sum(axis=1).max()] = 0
        grid = np.array(
            [
                (alpha, beta, penalty)
                for alpha in alphas
                for beta in _BETAS
                for penalty in _PENALTIES
            ]
        )
        self.candidates_ = np.column_stack([grid, weights[:-1] / weights.sum()])[
            np.repeat(by_kernel.any(axis=1), len(_PENALTIES))
        ]

        variance = _target_scale(self._fitted.spaces)[1] ** 2
        best = int(table.argmin())
        self.alpha_, self.beta_ = grid[best, :2].tolist()
        surface = (
            np.array(alphas),
            np.array(_BETAS),
            variance * table.reshape(len(alphas), len(_BETAS), -1).min(axis=2),
            None,
        )
        return Search(
            "local_stacking",
            ["alpha", "beta"],
            [self.alpha_, self.beta_],
            variance * float(table.min()),
            [surface],
        )

    def _fit_stack(self) -> None:
        """Fits the global stack, and the affine map from normalised rows to the local design."""
        from scipy.optimize import nnls

        inputs, predictions = self.X_l_norm_, self.Y_l_norm_
        assert inputs is not None
        count, models = predictions.shape
        weights = or_ones(self._fitted.weights, count)
        weights = weights / weights.max()
        weights /= weights.sum()
        targets = _standardised(self._fitted.spaces, self.y_l_)
        means, roots = weights @ predictions, np.sqrt(weights)
        # A trace of ridge shares the weight among models that predict alike.
        system = np.vstack([(predictions - means) * roots[:, None], 1e-7 * np.eye(models)])
        stack = nnls(system, np.append(targets * roots, np.zeros(models)), maxiter=100 * models)[0]
        center, spread = _target_scale(self._fitted.spaces)
        self.coef_ = stack * models**-0.5
        self.intercept_ = float(center * (1 - self.coef_.sum()) - spread * (means @ stack))

        # Each model's departure from the stack, on the scale of that departure and of the noise.
        departures = np.eye(models) * models**0.5 - stack[:, None]
        noise = weights @ (targets - (predictions - means) @ stack) ** 2
        sizes = np.sqrt(weights @ ((predictions - means) @ departures) ** 2 + noise + 1e-24)
        self.prediction_design_ = np.column_stack([departures / sizes, stack])
        self.local_columns_ = np.argsort(-self.column_weights_, kind="stable")[:_LOCAL_COLUMNS]
        self.input_scale_ = _INPUT_SCALE
        self.stack_offset_ = float(-means @ stack)

    def _stack(self, rows: Rows) -> Floats:
        """The global stack's prediction, in standard deviations of y from its mean."""
        stacked: Floats = rows.predictions @ self.prediction_design_[:, -1] + self.stack_offset_
        return stacked

    def _design(self, rows: Rows) -> Floats:
        assert rows.inputs is not None
        return np.hstack(
            [
                rows.predictions @ self.prediction_design_,
                self.input_scale_ * rows.inputs[:, self.local_columns_],
            ]
        )

    def _local(self) -> tuple[Floats, Floats, _mixcobra.Voters]:
        """The voters' design and residuals, and the engine that holds the residuals."""
        if "local" not in self._cache:
            rows = self._engine.rows
            residuals = _standardised(self._fitted.spaces, self.y_l_) - self._stack(rows)
            voters = _mixcobra.Voters(
                rows, (residuals, None), self._fitted.weights, ("euclidean", 0.0)
            )
            self._cache["local"] = self._design(rows), residuals, voters
        local: tuple[Floats, Floats, _mixcobra.Voters] = self._cache["local"]
        return local

    def _ridge(
        self, pairs: Sequence[Candidate], penalties: Sequence[float]
    ) -> tuple[Floats, list[Candidate], list[float]]:
        weights = self._fitted.weights
        # The engine measures weights against the largest one.
        typical = 1.0 if weights is None else float(np.mean(weights[weights > 0] / weights.max()))
        return self._local()[0], list(pairs), [penalty * typical for penalty in penalties]

    def _held_out_corrections(
        self, sample: int, pairs: Sequence[Candidate], penalties: Sequence[float]
    ) -> Floats:
        validation = _mixcobra.Validation(
            self._local()[2], self._fitted.folds.for_engine(), sample, None
        )
        with Progress("Tuning the local fit") as progress:
            return _mixcobra.local_held_out(validation, self._ridge(pairs, penalties), progress)

    def _mixture(self) -> tuple[list[Candidate], list[float], Floats]:
        """The averaged kernels and penalties, and the weight of each pair of them."""
        penalties = list(dict.fromkeys(self.candidates_[:, 2].tolist()))
        pairs = [
            (alpha, beta) for alpha, beta in self.candidates_[:: len(penalties) or 1, :2].tolist()
        ]
        return pairs, penalties, self.candidates_[:, 3]

    def _combine(self, rows: Rows, corrections: Floats) -> Floats:
        center, spread = _target_scale(self._fitted.spaces)
        return (center + spread * (self._stack(rows) + corrections @ self._mixture()[2]))[:, None]

    def _point_predictions(self, queries: Rows, report: Report | None = None) -> Floats:
        ridge = self._ridge(*self._mixture()[:2])
        return self._combine(
            queries,
            _mixcobra.local_predict(
                self._local()[2], ridge, queries, self._design(queries), report
            ),
        )

    def _held_out_predictions(self, objective: Objective) -> Floats:
        corrections = self._held_out_corrections(HELD_OUT_ROWS, *self._mixture()[:2])
        return self._combine(
            self._engine.rows.take(objective.scored_rows(HELD_OUT_ROWS)[0]), corrections
        )

    def _shares(self, queries: Rows) -> Floats:
        pairs, _, weights = self._mixture()
        if not weights.any():
            return super()._shares(queries)
        by_kernel = weights.reshape(len(pairs), -1).sum(axis=1) / weights.sum()
        shares: Floats = np.tensordot(
            by_kernel, [self._engine.shares(queries, at) for at in pairs], 1
        )
        return shares


def _target_scale(spaces: Spaces) -> tuple[float, float]:
    assert spaces.prediction_scaling is not None
    center, spread, _ = spaces.prediction_scaling
    return center[0], spread[0]


def _standardised(spaces: Spaces, targets: Floats) -> Floats:
    center, spread = _target_scale(spaces)
    return (targets - center) / (spread or 1.0)
