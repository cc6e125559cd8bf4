//! Between Python's objects and the crate's types.

use ndarray::ArrayView2;
use numpy::{
    AllowTypeChange, IntoPyArray, PyArray1, PyArray2, PyArrayLike1, PyReadonlyArray1,
    PyReadonlyArray2,
};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::runtime::memory::{TryVec, copied, copied_matrix};
use crate::{Distance, Error, Features, Kernel, Loss, Normalizer, Result, Scaling, Targets};

pub(super) type List<'py> = PyReadonlyArray1<'py, f64>;
/// Any integers: NumPy's default ones are 32 bits wide on some platforms.
pub(super) type Indices<'py> = PyArrayLike1<'py, i64, AllowTypeChange>;
pub(super) type Flags<'py> = PyReadonlyArray1<'py, bool>;
pub(super) type Matrix<'py> = PyReadonlyArray2<'py, f64>;
pub(super) type NewList<'py, T = f64> = Bound<'py, PyArray1<T>>;
pub(super) type NewMatrix<'py> = Bound<'py, PyArray2<f64>>;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Callback(source) => match source.downcast::<PyErr>() {
                Ok(raised) => *raised,
                Err(other) => PyValueError::new_err(other.to_string()),
            },
            Error::Io(source) => source.into(),
            Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

/// Carries a Python exception through the crate unchanged.
pub(super) fn raised(error: PyErr) -> Error {
    Error::Callback(Box::new(error))
}

pub(super) fn unknown(setting: &'static str, name: &str) -> Error {
    Error::UnknownName { setting, expected: "a built-in one", name: name.into() }
}

/// A built-in component: its name and its one parameter.
#[derive(FromPyObject)]
pub(super) struct Named {
    name: String,
    parameter: f64,
}

impl Named {
    pub(super) fn distance(&self) -> Result<Distance> {
        Distance::from_name(&self.name, self.parameter)
    }

    pub(super) fn kernel(&self) -> Result<Kernel> {
        Kernel::from_name(&self.name, self.parameter)
    }

    pub(super) fn loss(&self) -> Result<Loss> {
        Ok(match self.name.as_str() {
            "mse" => Loss::Squared,
            "mae" => Loss::Absolute,
            "huber" => Loss::Huber { delta: self.parameter },
            "quantile" => Loss::Quantile { tau: self.parameter },
            "poisson" | "gamma" | "tweedie" => Loss::Tweedie { power: self.parameter },
            "log_loss" => Loss::Log,
            "hinge" => Loss::Hinge,
            "zero_one" => Loss::ZeroOne,
            name => return Err(unknown("the loss", name)),
        })
    }
}

pub(super) fn normalizer(name: &str) -> Result<Normalizer> {
    Ok(match name {
        "standard" => Normalizer::Standard,
        "minmax" => Normalizer::MinMax,
        "max_abs" => Normalizer::MaxAbs,
        "identity" => Normalizer::Identity,
        _ => return Err(unknown("the normalizer", name)),
    })
}

/// A [`Scaling`], as a dictionary of its fields.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct ScalingParts<'py> {
    center: List<'py>,
    spread: List<'py>,
    factor: f64,
}

impl ScalingParts<'_> {
    pub(super) fn scaling(&self) -> Result<Scaling> {
        Ok(Scaling {
            center: floats(&self.center)?,
            spread: floats(&self.spread)?,
            factor: self.factor,
        })
    }
}

#[derive(IntoPyObject)]
pub(super) struct NewScaling<'py> {
    center: NewList<'py>,
    spread: NewList<'py>,
    factor: f64,
    /// What a raw difference in the first column is multiplied by.
    multiplier: f64,
}

pub(super) fn new_scaling<'py>(py: Python<'py>, scaling: &Scaling) -> Result<NewScaling<'py>> {
    let (center, spread) = (new_list(py, &scaling.center)?, new_list(py, &scaling.spread)?);
    Ok(NewScaling { center, spread, factor: scaling.factor, multiplier: scaling.multiplier() })
}

/// Values, or the numbers of classes when `classes` counts them.
#[derive(FromPyObject)]
pub(super) struct Outcomes<'py> {
    values: Bound<'py, PyAny>,
    classes: Option<usize>,
}

impl Outcomes<'_> {
    pub(super) fn targets(&self) -> PyResult<Targets> {
        Ok(match self.classes {
            Some(count) => Targets::Classes { codes: indices(&self.values.extract()?)?, count },
            None => Targets::Values(floats(&self.values.extract()?)?),
        })
    }
}

pub(super) fn all_targets(outputs: &[Outcomes]) -> PyResult<Vec<Targets>> {
    outputs.iter().map(Outcomes::targets).collect()
}

pub(super) fn new_targets<'py>(py: Python<'py>, targets: &Targets) -> Result<Bound<'py, PyAny>> {
    Ok(match targets {
        Targets::Values(values) => new_list(py, values)?.into_any(),
        Targets::Classes { codes, .. } => new_indices(py, codes.iter().copied())?.into_any(),
    })
}

pub(super) fn features<'a>(inputs: &'a Option<Matrix>, predictions: &'a Matrix) -> Features<'a> {
    Features {
        inputs: inputs.as_ref().map(|inputs| inputs.as_array()),
        predictions: predictions.as_array(),
    }
}

pub(super) fn new_list<'py>(py: Python<'py>, values: &[f64]) -> Result<NewList<'py>> {
    Ok(copied(values)?.into_pyarray(py))
}

pub(super) fn new_matrix<'py>(py: Python<'py>, values: ArrayView2<f64>) -> Result<NewMatrix<'py>> {
    Ok(copied_matrix(values)?.into_pyarray(py))
}

/// Unlike `PyBytes::new`, this raises when memory runs out.
pub(super) fn new_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |out| {
        out.copy_from_slice(bytes);
        Ok(())
    })
}

pub(super) fn floats(values: &List) -> Result<Vec<f64>> {
    let values = values.as_array();
    values.as_slice().map_or_else(|| values.iter().copied().try_vec(), copied)
}

pub(super) fn optional_floats(values: &Option<List>) -> Result<Option<Vec<f64>>> {
    values.as_ref().map(floats).transpose()
}

/// Negative indices become huge ones, which the crate refuses.
pub(super) fn indices(values: &Indices) -> Result<Vec<usize>> {
    values.as_array().iter().map(|&index| index as usize).try_vec()
}

pub(super) fn optional_indices(values: &Option<Indices>) -> Result<Option<Vec<usize>>> {
    values.as_ref().map(indices).transpose()
}

pub(super) fn optional_flags(values: &Option<Flags>) -> Result<Option<Vec<bool>>> {
    values.as_ref().map(|flags| flags.as_array().iter().copied().try_vec()).transpose()
}

pub(super) fn new_indices(
    py: Python,
    values: impl IntoIterator<Item = usize>,
) -> Result<NewList<i64>> {
    Ok(values.into_iter().map(|index| index as i64).try_vec()?.into_pyarray(py))
}
