//! [`Model`] and its file for Python.

use std::path::PathBuf;

use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::convert::*;
use super::run::run;
use super::voters::cost;
use crate::model::Spaces;
use crate::{Label, Model, Names, Voters};

#[derive(FromPyObject)]
enum PyLabel {
    Bool(bool),
    Integer(i64),
    Text(String),
    Float(f64),
}

/// Class labels, input names, model names, and whether the predictions are classes.
type NameParts<T> = (Vec<T>, Vec<String>, Vec<String>, bool);

#[pyclass(name = "Model", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyModel(Model);

#[pymethods]
impl PyModel {
    /// `rows` are normalised; `spaces` is the two scalings and whether the spaces are joined.
    #[new]
    fn new(
        rows: Rows,
        outcomes: Outcomes,
        weights: Option<List>,
        spaces: (Option<ScalingParts>, ScalingParts, bool),
        rule: (Named, Named, (f64, f64)),
        names: NameParts<PyLabel>,
    ) -> PyResult<Self> {
        let distance = rule.0.distance()?;
        let classes = names.0.into_iter().map(|label| match label {
            PyLabel::Bool(flag) => Label::Bool(flag),
            PyLabel::Integer(number) => Label::Integer(number),
            PyLabel::Text(text) => Label::Text(text),
            PyLabel::Float(number) => Label::Float(number),
        });
        let model = Model {
            spaces: Spaces {
                inputs: spaces.0.map(scaling).transpose()?,
                predictions: scaling(spaces.1)?,
                joined: spaces.2,
            },
            voters: Voters::new(
                rows.features(),
                outcomes.targets()?,
                optional_floats(weights)?.as_deref(),
                distance,
            )?,
            distance,
            kernel: rule.1.kernel()?,
            candidate: candidate(rule.2),
            names: Names {
                classes: classes.collect(),
                inputs: names.1,
                models: names.2,
                predictions_are_classes: names.3,
            },
        };
        Ok(Self(model.checked()?))
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        Ok(Self(py.detach(|| Model::load(path))?))
    }

    #[staticmethod]
    fn from_bytes(contents: &[u8]) -> PyResult<Self> {
        Ok(Self(Model::from_bytes(contents)?))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| self.0.save(path))?)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = self.0.to_bytes()?;
        // Unlike `PyBytes::new`, this raises when memory runs out.
        PyBytes::new_with(py, bytes.len(), |out| {
            out.copy_from_slice(&bytes);
            Ok(())
        })
    }

    fn evaluate<'py>(&self, py: Python<'py>, queries: Rows) -> PyResult<NewMatrix<'py>> {
        let queries = queries.features();
        Ok(run(py, cost(&self.0.voters, queries.len()), None, |control| {
            self.0.evaluate(queries, control)
        })?
        .into_pyarray(py))
    }

    /// Input columns, prediction columns, and classes or `None`.
    fn shape(&self) -> (usize, usize, Option<usize>) {
        (self.0.widths().0, self.0.widths().1, self.0.classes())
    }

    fn names(&self, py: Python) -> PyResult<NameParts<Py<PyAny>>> {
        let names = self.0.names();
        let classes = names.classes.iter().map(|label| match label {
            Label::Bool(flag) => flag.into_py_any(py),
            Label::Integer(number) => number.into_py_any(py),
            Label::Text(text) => text.into_py_any(py),
            Label::Float(number) => number.into_py_any(py),
        });
        Ok((
            classes.collect::<PyResult<_>>()?,
            names.inputs.clone(),
            names.models.clone(),
            names.predictions_are_classes,
        ))
    }
}
