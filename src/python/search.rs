//! Folds, cross-validation and tuning for Python.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray3, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::convert::*;
use super::run::{Progress, run};
use super::voters::PyVoters;
use crate::runtime::memory::{Grow, TryVec, copied, copied_matrix};
use crate::tune::grid::{self as tuning, Scorer};
use crate::{Candidates, Error, Fold, Folds, Result, Tuned, Validation};

/// The held-out rows of each fold.
#[pyfunction]
pub(super) fn deal_folds<'py>(
    py: Python<'py>,
    rows: usize,
    count: usize,
    seed: Option<u32>,
    classes: Option<Indices>,
) -> PyResult<Bound<'py, PyList>> {
    let classes = classes.as_ref().map(indices).transpose()?;
    let dealt = Folds::k_fold(rows, count, seed, classes.as_deref())?;
    let folds = PyList::empty(py);
    for fold in dealt.folds {
        folds.append(new_indices(py, fold.held_out)?)?;
    }
    Ok(folds)
}

#[pyclass(name = "Folds", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyFolds(Folds);

#[pymethods]
impl PyFolds {
    /// Fold `k` holds out `held_out[ends[k - 1]:ends[k]]`, and all others vote unless `voters` has `k`.
    #[new]
    fn new(
        held_out: Indices,
        ends: Indices,
        voters: Bound<PyDict>,
        scored: Option<PyReadonlyArray1<bool>>,
        groups: Option<Indices>,
    ) -> PyResult<Self> {
        let (held_out, ends) = (indices(&held_out)?, indices(&ends)?);
        let mut folds = Vec::new();
        let mut start = 0;
        for (fold, end) in ends.into_iter().enumerate() {
            let rows = held_out.get(start..end).ok_or(Error::Empty("a fold"))?;
            let listed: Option<Indices> =
                voters.get_item(fold)?.map(|rows| rows.extract()).transpose()?;
            folds.try_push(Fold {
                held_out: copied(rows)?,
                voters: listed.as_ref().map(indices).transpose()?,
            })?;
            start = end;
        }
        let scored = scored.map(|flags| flags.as_array().iter().copied().try_vec()).transpose()?;
        Ok(Self(Folds { folds, scored, groups: groups.as_ref().map(indices).transpose()? }))
    }
}

#[pyclass(name = "Validation", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyValidation {
    voters: Py<PyVoters>,
    folds: Py<PyFolds>,
    items: Vec<crate::search::Item>,
}

impl PyValidation {
    pub(super) fn get(&self) -> Validation<'_> {
        Validation::from_items(&self.voters.get().0, &self.folds.get().0, &self.items)
    }

    pub(super) fn cost(&self, candidates: usize) -> f64 {
        let passes = (candidates as f64).min(10.0);
        self.voters.get().cost(self.items.len()) * passes
            + 3.0 * self.items.len() as f64 * candidates as f64
    }
}

#[pymethods]
impl PyValidation {
    #[new]
    fn new(
        voters: Py<PyVoters>,
        folds: Py<PyFolds>,
        sample: Option<usize>,
        part: Option<(usize, usize)>,
    ) -> PyResult<Self> {
        let mut validation = Validation::new(&voters.get().0, &folds.get().0)?;
        if let Some(rows) = sample {
            validation = validation.sample(rows)?;
        }
        if let Some((start, stop)) = part {
            validation = validation.part(start..stop)?;
        }
        let items = validation.into_items();
        Ok(Self { voters, folds, items })
    }

    /// The index, the fold and the share in the score of each scored row.
    fn rows<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(NewList<'py, isize>, NewList<'py, isize>, NewList<'py>)> {
        let validation = self.get();
        Ok((
            new_indices(py, validation.rows().map(|(row, _)| row))?,
            new_indices(py, validation.folds())?,
            validation.rows().map(|(_, share)| share).try_vec()?.into_pyarray(py),
        ))
    }

    /// The voters of the scored row at `start`, and the end of the run of rows that share them.
    fn electorate<'py>(
        &self,
        py: Python<'py>,
        start: usize,
    ) -> PyResult<(NewList<'py, isize>, usize)> {
        let validation = self.get();
        crate::runtime::error::require(
            start < validation.len(),
            "start",
            "a scored row",
            start as f64,
        )?;
        let mut rows = Vec::new();
        validation.electorate(start, &mut rows)?;
        let stop =
            (start..validation.len()).find(|&index| validation.key(index) != validation.key(start));
        Ok((new_indices(py, rows)?, stop.unwrap_or(validation.len())))
    }

    fn scores<'py>(
        &self,
        py: Python<'py>,
        kernel: Named,
        loss: Named,
        alphas: List,
        betas: List,
        progress: Progress,
    ) -> PyResult<NewMatrix<'py>> {
        let (kernel, loss, alphas, betas) =
            (kernel.kernel()?, loss.loss()?, floats(&alphas)?, floats(&betas)?);
        let job = |control: &_| self.get().scores(kernel, loss, &alphas, &betas, control);
        Ok(run(py, self.cost(alphas.len() * betas.len()), progress, job)?.into_pyarray(py))
    }

    fn predictions<'py>(
        &self,
        py: Python<'py>,
        kernel: Named,
        alphas: List,
        betas: List,
        progress: Progress,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (kernel, alphas, betas) = (kernel.kernel()?, floats(&alphas)?, floats(&betas)?);
        let job = |control: &_| self.get().predictions(kernel, &alphas, &betas, control);
        Ok(run(py, self.cost(alphas.len() * betas.len()), progress, job)?.into_pyarray(py))
    }

    fn gradient(
        &self,
        py: Python,
        kernel: Named,
        loss: Named,
        at: (f64, f64),
        progress: Progress,
    ) -> PyResult<(f64, [f64; 2])> {
        let (kernel, loss) = (kernel.kernel()?, loss.loss()?);
        run(py, self.cost(2), progress, |control| {
            self.get().gradient(kernel, loss, candidate(at), control)
        })
    }
}

/// The candidates themselves, or the number of points on the default axis.
#[derive(FromPyObject)]
pub(super) enum Axis<'py> {
    Given(List<'py>),
    Default(usize),
}

impl Axis<'_> {
    fn candidates(&self) -> Result<Candidates> {
        Ok(match self {
            Self::Given(values) => Candidates::Given(floats(values)?),
            Self::Default(points) => Candidates::Default(*points),
        })
    }
}

/// Checks a grid, and spells out its default axes.
#[pyfunction]
pub(super) fn grid_axes<'py>(
    py: Python<'py>,
    alphas: Axis,
    betas: Axis,
) -> PyResult<[NewList<'py>; 2]> {
    let axes = [&alphas.candidates()?, &betas.candidates()?];
    tuning::check_grid(axes)?;
    Ok([axes[0].values()?.into_pyarray(py), axes[1].values()?.into_pyarray(py)])
}

#[pyfunction]
pub(super) fn choose(scores: List) -> PyResult<usize> {
    Ok(tuning::choose(floats(&scores)?.iter().copied())?)
}

/// Alpha, beta, the score, and each grid as `(alphas, betas, scores, sample)`.
type Outcome<'py> =
    (f64, f64, f64, Vec<(NewList<'py>, NewList<'py>, NewMatrix<'py>, Option<usize>)>);

#[pyfunction]
pub(super) fn search_grid<'py>(
    alphas: Axis,
    betas: Axis,
    scorer: Bound<'py, PyAny>,
) -> PyResult<Outcome<'py>> {
    tune(&scorer, |scorer| {
        tuning::search_grid([&alphas.candidates()?, &betas.candidates()?], scorer)
    })
}

#[pyfunction]
pub(super) fn search_adaptively<'py>(
    typical: [f64; 2],
    voters: usize,
    scorer: Bound<'py, PyAny>,
) -> PyResult<Outcome<'py>> {
    tune(&scorer, |scorer| tuning::search_adaptively(typical, voters, scorer))
}

fn tune<'py>(
    scorer: &Bound<'py, PyAny>,
    search: impl FnOnce(&mut Scorer) -> Result<Tuned>,
) -> PyResult<Outcome<'py>> {
    let py = scorer.py();
    let score = |alphas: &[f64], betas: &[f64], sample: Option<usize>| -> PyResult<Array2<f64>> {
        let [alphas, betas] = [copied(alphas)?, copied(betas)?].map(|axis| axis.into_pyarray(py));
        let scores = scorer.call1((alphas, betas, sample))?;
        let scores: Matrix = scores.extract()?;
        Ok(copied_matrix(scores.as_array())?)
    };
    let Tuned { best, score, history } =
        search(&mut |alphas, betas, sample| score(alphas, betas, sample).map_err(raised))?;
    let surfaces = history.into_iter().map(|grid| {
        (
            grid.alphas.into_pyarray(py),
            grid.betas.into_pyarray(py),
            grid.scores.into_pyarray(py),
            grid.sample,
        )
    });
    Ok((best.alpha, best.beta, score, surfaces.collect()))
}
