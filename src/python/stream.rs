//! [`Model::partial_fit_with`] and [`Model::replay`] for Python, and the lock that they need.

use std::sync::{Arc, Mutex, PoisonError};

use numpy::{IntoPyArray, PyArray2, PyArray3};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use super::convert::*;
use super::model::PyModel;
use super::run::{Progress, run};
use crate::{Features, LearnOptions, Model, Result, Targets};

/// Roughly the nanoseconds for which one row of a batch can use other threads.
const ROW: f64 = 3000.0;

/// A model that threads may query while another updates it. A query sees it before a batch or after.
pub(super) struct Shared {
    current: Mutex<Arc<Model>>,
    /// Held by the thread that updates.
    writer: Mutex<()>,
}

impl Shared {
    pub(super) fn new(model: Model) -> Self {
        Self { current: Mutex::new(Arc::new(model)), writer: Mutex::default() }
    }

    pub(super) fn get(&self) -> Arc<Model> {
        match self.current.try_lock() {
            Ok(current) => current.clone(),
            // The thread that holds the lock may need the GIL, for a custom component.
            Err(_) => Python::attach(|py| {
                self.current.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner).clone()
            }),
        }
    }

    /// Call it without the GIL. Queries wait only for work that is done `in_place`.
    fn update<T>(&self, in_place: bool, work: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        let _guard = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let current = || self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if in_place {
            return work(Arc::make_mut(&mut current()));
        }
        let mut copy = Model::clone(&current());
        let outcome = work(&mut copy)?;
        *current() = Arc::new(copy);
        Ok(outcome)
    }
}

/// Python's `NewRows`.
#[derive(FromPyObject)]
pub(super) struct NewRows<'py> {
    inputs: Option<Matrix<'py>>,
    predictions: Matrix<'py>,
    targets: Vec<Outcomes<'py>>,
    weights: Option<List<'py>>,
    groups: Option<Indices<'py>>,
    in_sample: Option<Flags<'py>>,
}

impl NewRows<'_> {
    /// Calls `learn` on the model without the GIL. If it is not done `in_place`, it gets a copy.
    fn run<T: Send>(
        &self,
        model: &Shared,
        in_place: bool,
        progress: Progress,
        learn: impl FnOnce(&mut Model, Features, &[Targets], LearnOptions) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (rows, targets) =
            (features(&self.inputs, &self.predictions), all_targets(&self.targets)?);
        let (weights, groups) = (optional_floats(&self.weights)?, optional_indices(&self.groups)?);
        let in_sample = optional_flags(&self.in_sample)?;
        let cost = if in_place { ROW * rows.len() as f64 } else { f64::INFINITY };
        run(self.predictions.py(), cost, progress, |control| {
            let (weights, groups) = (weights.as_deref(), groups.as_deref());
            let options = LearnOptions {
                weights,
                groups,
                in_sample: in_sample.as_deref(),
                control: Some(control),
            };
            model.update(in_place, |model| learn(model, rows, &targets, options))
        })
    }
}

#[derive(IntoPyObject)]
pub(super) struct Replayed<'py> {
    predictions: NewMatrix<'py>,
    intervals: Option<Bound<'py, PyArray3<f64>>>,
    sets: Option<Bound<'py, PyArray2<bool>>>,
    weights: Bound<'py, PyArray3<f64>>,
    half_lives: Vec<f64>,
}

#[pyfunction]
pub(super) fn partial_fit(model: &PyModel, new_rows: NewRows) -> PyResult<()> {
    let in_place = model.0.get().learns_in_place(new_rows.predictions.as_array().nrows());
    new_rows.run(&model.0, in_place, None, Model::partial_fit_with)
}

#[pyfunction]
pub(super) fn replay<'py>(
    py: Python<'py>,
    model: &PyModel,
    new_rows: NewRows,
    batch: usize,
    coverage: f64,
    progress: Progress,
) -> PyResult<Replayed<'py>> {
    let found = new_rows.run(&model.0, false, progress, |model, rows, targets, options| {
        model.replay(rows, targets, batch, coverage, options)
    })?;
    Ok(Replayed {
        predictions: found.predictions.into_pyarray(py),
        intervals: found.intervals.map(|intervals| intervals.into_pyarray(py)),
        sets: found.sets.map(|sets| sets.into_pyarray(py)),
        weights: found.weights.into_pyarray(py),
        half_lives: found.half_lives,
    })
}
