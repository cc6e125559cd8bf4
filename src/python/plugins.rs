//! Users' Python code and Dask, behind the crate's traits. `_bridge/` has the other side.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::{Array2, ArrayView2, ArrayView3};
use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PySlice, PySliceMethods};

use super::convert::*;
use super::run::run;
use super::tune::PyScoreFunction;
use crate::plugins::*;
use crate::runtime::memory::{TryVec, copied_matrix};
use crate::{Result, Targets};

/// One of the attributes of Python's `Plugins`.
struct Callback {
    object: Py<PyAny>,
    /// Users' code need not be thread-safe.
    lock: Mutex<()>,
}

impl Callback {
    fn new(object: Py<PyAny>) -> Self {
        Self { object, lock: Mutex::new(()) }
    }

    fn of(plugins: &Bound<PyAny>, role: &str) -> PyResult<Option<Self>> {
        let object = plugins.getattr(role)?;
        Ok((!object.is_none()).then(|| Self::new(object.unbind())))
    }

    fn call<T>(&self, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T> {
        let _guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        Python::attach(|py| work(self.object.bind(py))).map_err(raised)
    }
}

fn matrix(answer: Bound<PyAny>) -> PyResult<Array2<f64>> {
    Ok(copied_matrix(answer.extract::<Matrix>()?.as_array())?)
}

pub(super) fn custom(plugins: &Bound<PyAny>) -> PyResult<CustomFormulas> {
    let of = |role| Callback::of(plugins, role).map(|found| found.map(Arc::new));
    Ok(CustomFormulas {
        distance: of("distance")?.map(|found| found as _),
        kernel: of("kernel")?.map(|found| found as _),
        aggregator: of("aggregator")?.map(|found| found as _),
        normalizer: of("normalizer")?.map(|found| found as _),
        loss: of("loss")?.map(|found| found as _),
    })
}

pub(super) fn plugins(
    plugins: &Bound<PyAny>,
    optimizer: Option<Py<PyAny>>,
    cluster: Option<Py<PyAny>>,
) -> PyResult<Plugins> {
    Ok(Plugins {
        custom: custom(plugins)?,
        optimizer: optimizer.map(|object| Box::new(Callback::new(object)) as _),
        cluster: cluster.map(|object| Box::new(Callback::new(object)) as _),
    })
}

impl CustomDistance for Callback {
    fn matrix(&self, queries: ArrayView2<f64>, voters: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.call(|object| {
            matrix(
                object
                    .call1((new_matrix(object.py(), queries)?, new_matrix(object.py(), voters)?))?,
            )
        })
    }
}

impl CustomKernel for Callback {
    fn weights(&self, distances: Array2<f64>) -> Result<Array2<f64>> {
        self.call(|object| matrix(object.call1((distances.into_pyarray(object.py()),))?))
    }
}

impl CustomAggregator for Callback {
    fn aggregate(
        &self,
        targets: &Targets,
        weights: Array2<f64>,
        decide: bool,
    ) -> Result<Array2<f64>> {
        self.call(|object| {
            matrix(object.call1((
                new_targets(object.py(), targets)?,
                weights.into_pyarray(object.py()),
                decide,
            ))?)
        })
    }
}

impl CustomNormalizer for Callback {
    fn fit(&self, TableId { output, inputs }: TableId, rows: ArrayView2<f64>) -> Result<()> {
        self.call(|object| {
            object.call_method1("fit", (output, inputs, new_matrix(object.py(), rows)?)).map(drop)
        })
    }

    fn transform(
        &self,
        TableId { output, inputs }: TableId,
        rows: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        self.call(|object| {
            matrix(
                object
                    .call_method1("transform", (output, inputs, new_matrix(object.py(), rows)?))?,
            )
        })
    }
}

impl CustomLoss for Callback {
    fn scores(
        &self,
        truth: &Targets,
        predicted: ArrayView3<f64>,
        weights: &[f64],
    ) -> Result<Vec<f64>> {
        // Each candidate's rows then lie together.
        let by_candidate = predicted.permuted_axes([1, 0, 2]);
        let values = by_candidate.iter().copied().try_vec()?;
        self.call(|object| {
            let predicted = values.into_pyarray(object.py()).reshape(by_candidate.raw_dim())?;
            let scores = object.call1((
                new_targets(object.py(), truth)?,
                predicted,
                new_list(object.py(), weights)?,
            ))?;
            Ok(floats(&scores.extract()?)?)
        })
    }
}

/// One entry of an optimizer's history, or its result.
#[derive(FromPyObject)]
struct Point {
    x: Vec<f64>,
    score: Option<f64>,
}

impl CustomOptimizer for Callback {
    fn minimise(&self, score_function: &ScoreFunction) -> Result<SearchPath> {
        let points: Vec<Point> = self
            .call(|object| object.call1((PyScoreFunction(score_function.clone()),))?.extract())?;
        let mut points = points.into_iter();
        let best = points.next().ok_or(crate::Error::Empty("the optimizer's result"))?;
        let path = points.filter_map(|point| Some((point.x, point.score?))).try_vec()?;
        Ok(SearchPath { best: best.x, value: best.score, path })
    }
}

impl Cluster for Callback {
    fn share(&self, objective: &Objective) -> Result<Arc<dyn Workers>> {
        let contents = objective.to_bytes()?;
        self.call(|object| {
            Ok(Arc::new(Self::new(object.call1((new_bytes(object.py(), &contents)?,))?.unbind()))
                as _)
        })
    }
}

impl Workers for Callback {
    fn blocks(&self, rows: usize) -> Result<Vec<Range<usize>>> {
        self.call(|workers| {
            let blocks: Vec<Bound<PySlice>> = workers.call_method1("blocks", (rows,))?.extract()?;
            let range = |block: &Bound<PySlice>| {
                block.indices(rows as isize).map(|ends| ends.start as usize..ends.stop as usize)
            };
            blocks.iter().map(range).collect()
        })
    }

    fn run(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<f64>>> {
        self.call(|workers| {
            let tasks: Vec<_> = tasks.iter().map(|task| PyBytes::new(workers.py(), task)).collect();
            let parts: Vec<List> = workers.call_method1("run", (tasks,))?.extract()?;
            Ok(parts.iter().map(floats).collect::<Result<_>>()?)
        })
    }
}

/// What a worker holds of a search.
#[pyclass(name = "Objective", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyObjective(Objective);

#[pymethods]
impl PyObjective {
    #[new]
    fn new(contents: &[u8], plugins: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(Objective::from_bytes(contents, custom(plugins)?)?))
    }

    fn work<'py>(&self, py: Python<'py>, task: &[u8]) -> PyResult<NewList<'py>> {
        Ok(run(py, f64::INFINITY, None, |control| self.0.work(task, control))?.into_pyarray(py))
    }
}
