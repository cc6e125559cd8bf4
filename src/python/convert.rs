//! Between Python's objects and the crate's types.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::runtime::memory::{TryVec, copied};
use crate::{
    Candidate, Distance, Error, Features, Kernel, Loss, Normalizer, Result, Scaling, Targets,
};

pub(super) type List<'py> = PyReadonlyArray1<'py, f64>;
pub(super) type Indices<'py> = PyReadonlyArray1<'py, isize>;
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

/// A built-in component: its name and its one parameter.
#[derive(FromPyObject)]
pub(super) struct Named(String, f64);

impl Named {
    pub(super) fn distance(&self) -> Result<Distance> {
        Distance::from_name(&self.0, self.1)
    }

    pub(super) fn kernel(&self) -> Result<Kernel> {
        Kernel::from_name(&self.0, self.1)
    }

    pub(super) fn loss(&self) -> Result<Loss> {
        Ok(match self.0.as_str() {
            "mse" => Loss::Squared,
            "mae" => Loss::Absolute,
            "huber" => Loss::Huber { delta: self.1 },
            "quantile" => Loss::Quantile { tau: self.1 },
            "log_loss" => Loss::Log,
            "hinge" => Loss::Hinge,
            "zero_one" => Loss::ZeroOne,
            name => return Err(Error::Unsupported(format!("unknown loss {name:?}"))),
        })
    }
}

pub(super) fn candidate((alpha, beta): (f64, f64)) -> Candidate {
    Candidate { alpha, beta }
}

pub(super) fn normalizer(name: &str) -> Result<Normalizer> {
    Ok(match name {
        "standard" => Normalizer::Standard,
        "minmax" => Normalizer::MinMax,
        "max_abs" => Normalizer::MaxAbs,
        "identity" => Normalizer::Identity,
        _ => return Err(Error::Unsupported(format!("unknown normalizer {name:?}"))),
    })
}

/// A scaling as the plain tuple `(center, spread, factor)`.
pub(super) type ScalingParts<'py> = (List<'py>, List<'py>, f64);
pub(super) type NewScaling<'py> = (NewList<'py>, NewList<'py>, f64);

pub(super) fn scaling((center, spread, factor): ScalingParts) -> Result<Scaling> {
    Ok(Scaling { center: floats(&center)?, spread: floats(&spread)?, factor })
}

pub(super) fn new_scaling(py: Python, Scaling { center, spread, factor }: Scaling) -> NewScaling {
    (center.into_pyarray(py), spread.into_pyarray(py), factor)
}

/// `(values, None)`, or `(class codes, number of classes)`.
#[derive(FromPyObject)]
pub(super) struct Outcomes<'py>(Bound<'py, PyAny>, Option<usize>);

impl Outcomes<'_> {
    pub(super) fn targets(&self) -> PyResult<Targets> {
        Ok(match self.1 {
            Some(count) => Targets::Classes { codes: indices(&self.0.extract()?)?, count },
            None => Targets::Values(floats(&self.0.extract()?)?),
        })
    }
}

/// `(inputs or None, predictions)`.
#[derive(FromPyObject)]
pub(super) struct Rows<'py>(Option<Matrix<'py>>, Matrix<'py>);

impl Rows<'_> {
    pub(super) fn features(&self) -> Features<'_> {
        Features {
            inputs: self.0.as_ref().map(|inputs| inputs.as_array()),
            predictions: self.1.as_array(),
        }
    }
}

pub(super) fn floats(values: &List) -> Result<Vec<f64>> {
    let values = values.as_array();
    values.as_slice().map_or_else(|| values.iter().copied().try_vec(), copied)
}

pub(super) fn optional_floats(values: Option<List>) -> Result<Option<Vec<f64>>> {
    values.as_ref().map(floats).transpose()
}

/// Negative indices become huge ones, which the crate refuses.
pub(super) fn indices(values: &Indices) -> Result<Vec<usize>> {
    values.as_array().iter().map(|&index| index as usize).try_vec()
}

pub(super) fn new_indices(
    py: Python,
    values: impl IntoIterator<Item = usize>,
) -> Result<NewList<isize>> {
    Ok(values.into_iter().map(|index| index as isize).try_vec()?.into_pyarray(py))
}
