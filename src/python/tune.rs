//! The searches for Python: their record, and the parts that optimizers call on their own.

use ndarray::Array2;
use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::params::{Axis, GradientOptimizer, StepParameters};
use super::run::run;
use crate::plugins::ScoreFunction;
use crate::runtime::memory::{TryVec, copied_matrix, into_matrix};
use crate::tune::descent::{Differentiable, Step};
use crate::tune::grid;
use crate::{Result, Tuned};

/// A [`Tuned`], as a dictionary.
#[derive(IntoPyObject)]
pub(super) struct Record<'py> {
    alpha: f64,
    beta: f64,
    score: f64,
    surfaces: Vec<Surface<'py>>,
    /// Rows of alpha, beta and the score.
    path: NewMatrix<'py>,
    standard_error: Option<f64>,
}

#[derive(IntoPyObject)]
struct Surface<'py> {
    alphas: NewList<'py>,
    betas: NewList<'py>,
    scores: NewMatrix<'py>,
    sample: Option<usize>,
}

pub(super) fn record(
    py: Python,
    Tuned { best, score, history, path, standard_error }: Tuned,
) -> Result<Record> {
    let surfaces = history.into_iter().map(|grid| Surface {
        alphas: grid.alphas.into_pyarray(py),
        betas: grid.betas.into_pyarray(py),
        scores: grid.scores.into_pyarray(py),
        sample: grid.sample,
    });
    let visits =
        path.iter().flat_map(|visit| [visit.at.alpha, visit.at.beta, visit.score]).try_vec()?;
    let path = into_matrix(visits, path.len(), 3).into_pyarray(py);
    Ok(Record {
        alpha: best.alpha,
        beta: best.beta,
        score,
        surfaces: surfaces.collect(),
        path,
        standard_error,
    })
}

/// The function that a user's optimizer is given.
#[pyclass(name = "ScoreFunction", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyScoreFunction(pub(super) ScoreFunction);

#[pymethods]
impl PyScoreFunction {
    #[getter]
    fn start<'py>(&self, py: Python<'py>) -> Result<NewList<'py>> {
        new_list(py, self.0.start())
    }

    #[getter]
    fn has_slope(&self) -> bool {
        self.0.has_slope()
    }

    /// The value at each row of `points`.
    fn values<'py>(&self, py: Python<'py>, points: Matrix) -> PyResult<NewList<'py>> {
        let (width, values) =
            (points.as_array().ncols().max(1), points.as_array().iter().copied().try_vec()?);
        let points = values.chunks(width).try_vec()?;
        Ok(run(py, f64::INFINITY, None, |control| self.0.values(&points, control))?
            .into_pyarray(py))
    }

    fn slope<'py>(&self, py: Python<'py>, point: Vec<f64>) -> PyResult<NewList<'py>> {
        Ok(run(py, f64::INFINITY, None, |control| self.0.value_and_slope(&point, control))?
            .1
            .into_pyarray(py))
    }
}

/// Python's three functions of a descent.
struct Functions<'py> {
    value: Bound<'py, PyAny>,
    gradient: Bound<'py, PyAny>,
    step: Bound<'py, PyAny>,
}

impl Differentiable for Functions<'_> {
    fn value(&mut self, point: &[f64]) -> Result<f64> {
        self.value
            .call1((new_list(self.value.py(), point)?,))
            .and_then(|value| value.extract())
            .map_err(raised)
    }

    fn gradient(&mut self, point: &[f64]) -> Result<Vec<f64>> {
        self.gradient
            .call1((new_list(self.value.py(), point)?,))
            .and_then(|slope| slope.extract())
            .map_err(raised)
    }

    fn step(
        &mut self,
        point: &[f64],
        rate: f64,
        gradient: &[f64],
        restart: bool,
    ) -> Result<Vec<f64>> {
        let arguments =
            (new_list(self.step.py(), point)?, rate, new_list(self.step.py(), gradient)?, restart);
        self.step.call1(arguments).and_then(|point| point.extract()).map_err(raised)
    }
}

#[pyfunction]
pub(super) fn descend<'py>(
    optimizer: GradientOptimizer,
    start: Vec<f64>,
    value: Bound<'py, PyAny>,
    gradient: Bound<'py, PyAny>,
    step: Bound<'py, PyAny>,
) -> Result<Vec<Step>> {
    optimizer.descent()?.run(&mut Functions { value, gradient, step }, start)
}

#[derive(IntoPyObject)]
pub(super) struct Stepped {
    x: Vec<f64>,
    memory: Vec<f64>,
}

#[pyfunction]
pub(super) fn step(
    rule: StepParameters,
    x: Vec<f64>,
    rate: f64,
    gradient: Vec<f64>,
    mut memory: Vec<f64>,
) -> Stepped {
    Stepped { x: rule.step_rule().step(&x, rate, &gradient, &mut memory), memory }
}

/// Spells out a default axis.
#[pyfunction]
pub(super) fn grid_axis<'py>(py: Python<'py>, axis: Axis) -> Result<NewList<'py>> {
    let axis = axis.candidates()?;
    grid::check_grid([&axis, &crate::Candidates::Default(1)])?;
    Ok(axis.values()?.into_pyarray(py))
}

#[pyfunction]
pub(super) fn choose(scores: List) -> Result<usize> {
    grid::choose(floats(&scores)?.iter().copied())
}

/// `scorer(alphas, betas)` gives a grid's scores, and `typical` the two scales to start from.
#[pyfunction]
pub(super) fn search_adaptively<'py>(
    typical: [f64; 2],
    scorer: Bound<'py, PyAny>,
) -> Result<Record<'py>> {
    let py = scorer.py();
    let score = |alphas: &[f64], betas: &[f64]| -> PyResult<Array2<f64>> {
        let scores = scorer.call1((new_list(py, alphas)?, new_list(py, betas)?))?;
        Ok(copied_matrix(scores.extract::<Matrix>()?.as_array())?)
    };
    record(
        py,
        grid::search_adaptively(typical, 1, &mut |alphas, betas, _| {
            score(alphas, betas).map_err(raised)
        })?,
    )
}
