//! [`Model::partial_fit_with`] and [`Model::replay`] for Python, and the lock that they need.

use std::sync::{Arc, Mutex, PoisonError};

use numpy::{IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use super::convert::*;
use super::model::PyModel;
use super::run::{Progress, run};
use crate::runtime::memory::TryVec;
use crate::{Control, LearnOptions, Model, Result};

/// Roughly the nanoseconds for which one row of a batch can use other threads.
const ROW: f64 = 3000.0;

/// A model that threads may query while another teaches it. A query sees it before a batch or after.
pub(super) struct Shared {
    current: Mutex<Arc<Model>>,
    /// Held by the thread that teaches.
    turn: Mutex<()>,
}

impl Shared {
    pub(super) fn new(model: Model) -> Self {
        Self { current: Mutex::new(Arc::new(model)), turn: Mutex::default() }
    }

    pub(super) fn get(&self) -> Arc<Model> {
        match self.current.try_lock() {
            Ok(current) => current.clone(),
            // The thread that holds the lock may need the GIL, for a user's own component.
            Err(_) => Python::attach(|py| {
                self.current.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner).clone()
            }),
        }
    }

    /// Call it without the GIL. Queries wait only for work that is done `in_place`.
    fn update<T>(&self, in_place: bool, work: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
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

/// Python's `Arrivals`.
#[derive(FromPyObject)]
pub(super) struct Arrivals<'py> {
    inputs: Option<Matrix<'py>>,
    predictions: Matrix<'py>,
    targets: Vec<Outcomes<'py>>,
    weights: Option<List<'py>>,
    groups: Option<Indices<'py>>,
    in_sample: Option<PyReadonlyArray1<'py, bool>>,
}

/// The optional parts of [`Arrivals`], as the crate takes them.
struct Optional {
    weights: Option<Vec<f64>>,
    groups: Option<Vec<usize>>,
    in_sample: Option<Vec<bool>>,
}

impl Optional {
    fn of(arrivals: &Arrivals) -> PyResult<Self> {
        let flags =
            arrivals.in_sample.as_ref().map(|custom| custom.as_array().iter().copied().try_vec());
        Ok(Self {
            weights: optional_floats(&arrivals.weights)?,
            groups: arrivals.groups.as_ref().map(indices).transpose()?,
            in_sample: flags.transpose()?,
        })
    }

    fn with<'a>(&'a self, control: &'a Control) -> LearnOptions<'a> {
        LearnOptions {
            weights: self.weights.as_deref(),
            groups: self.groups.as_deref(),
            in_sample: self.in_sample.as_deref(),
            control: Some(control),
        }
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
pub(super) fn partial_fit(py: Python, model: &PyModel, arrivals: Arrivals) -> PyResult<()> {
    let rows = features(&arrivals.inputs, &arrivals.predictions);
    let (targets, optional) = (all_targets(&arrivals.targets)?, Optional::of(&arrivals)?);
    let in_place = model.0.get().learns_in_place(rows.len());
    run(py, if in_place { ROW * rows.len() as f64 } else { f64::INFINITY }, None, |control| {
        let options = optional.with(control);
        model.0.update(in_place, |model| model.partial_fit_with(rows, &targets, options))
    })
}

#[pyfunction]
pub(super) fn replay<'py>(
    py: Python<'py>,
    model: &PyModel,
    arrivals: Arrivals,
    batch: usize,
    coverage: f64,
    progress: Progress,
) -> PyResult<Replayed<'py>> {
    let rows = features(&arrivals.inputs, &arrivals.predictions);
    let (targets, optional) = (all_targets(&arrivals.targets)?, Optional::of(&arrivals)?);
    let found = run(py, f64::INFINITY, progress, |control| {
        let options = optional.with(control);
        model.0.update(false, |model| model.replay(rows, &targets, batch, coverage, options))
    })?;
    Ok(Replayed {
        predictions: found.predictions.into_pyarray(py),
        intervals: found.intervals.map(|intervals| intervals.into_pyarray(py)),
        sets: found.sets.map(|sets| sets.into_pyarray(py)),
        weights: found.weights.into_pyarray(py),
        half_lives: found.half_lives,
    })
}
