//! Columns and the encoder, for Python.

use numpy::{IntoPyArray, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::convert::*;
use crate::data::columns::parse_number;
use crate::runtime::memory::{Grow, TryVec, zero_matrix};
use crate::{Column, Encoder, Error, Kind, Levels, Normalizer, Result, Value};

/// How one column of a table is read.
///
/// Parameters
/// ----------
/// name : str
/// kind : "number", "code", "date", "duration" or "category"
/// levels : list of str
///     A category's levels.
/// format : str, optional
///     The `strptime` format of dates that come as text.
/// offsets : list of (int, int)
///     The time zone of dates: each time at which its offset from UTC changes, and the new
///     offset, both in seconds. By default the zone is UTC.
///
/// Examples
/// --------
/// >>> from mixcobra import Column
/// >>> Column("town", "category", ["Ayr", "Ely"]).numbers(["ely ", "Ayr"]).tolist()
/// [1.0, 0.0]
#[pyclass(name = "Column", module = "mixcobra", frozen, eq, from_py_object)]
#[derive(Clone, PartialEq)]
pub(super) struct PyColumn(pub(super) Column);

#[pymethods]
impl PyColumn {
    #[new]
    #[pyo3(signature = (name, kind = "number", levels = Vec::new(), format = None, offsets = Vec::new()))]
    fn new(
        name: String,
        kind: &str,
        levels: Vec<String>,
        format: Option<String>,
        mut offsets: Vec<(i64, i32)>,
    ) -> Result<Self> {
        let format = format.unwrap_or_default();
        offsets.sort_unstable();
        let kinds = [
            Kind::Number,
            Kind::Code,
            if offsets.is_empty() {
                Kind::Date { format }
            } else {
                Kind::ZonedDate { format, offsets }
            },
            Kind::Duration,
            Kind::Category { levels: Levels::new(levels)? },
            Kind::Untyped,
        ];
        let unknown = || Error::UnknownName {
            setting: "kind",
            expected: "number, code, date, duration or category",
            name: kind.into(),
        };
        let kind = kinds.into_iter().find(|known| known.name() == kind).ok_or_else(unknown)?;
        Ok(Self(Column { name, kind }))
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn kind(&self) -> &'static str {
        self.0.kind.name()
    }

    #[getter]
    fn levels(&self) -> &[String] {
        if let Kind::Category { levels } = &self.0.kind { levels.names() } else { &[] }
    }

    #[getter]
    fn format(&self) -> Option<&str> {
        let (Kind::Date { format } | Kind::ZonedDate { format, .. }) = &self.0.kind else {
            return None;
        };
        (!format.is_empty()).then_some(format)
    }

    #[getter]
    fn offsets(&self) -> Vec<(i64, i32)> {
        if let Kind::ZonedDate { offsets, .. } = &self.0.kind {
            offsets.clone()
        } else {
            Vec::new()
        }
    }

    /// The number that stands for each text: its level's, or the one that it spells.
    fn numbers<'py>(&self, texts: &Bound<'py, PyList>) -> PyResult<NewList<'py>> {
        map_texts(texts, |text| self.0.number_of(Value::Text(text)))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments = (self.name(), self.kind(), self.levels(), self.format(), self.offsets());
        (py.get_type::<Self>(), arguments).into_pyobject(py)
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self) -> String {
        format!("<{} column '{}'>", self.kind(), self.name())
    }
}

/// The number that each text spells: NaN for the mark of a gap, and infinity for other words.
#[pyfunction]
pub(super) fn parse_numbers<'py>(texts: &Bound<'py, PyList>) -> PyResult<NewList<'py>> {
    map_texts(texts, |text| Ok(parse_number(text).unwrap_or(f64::INFINITY)))
}

/// The matrix of a few `rows` of Python's own values, and the positions of the columns that it
/// leaves unread: those with a cell that is not plainly a number, a level or a gap.
#[pyfunction]
pub(super) fn read_cells<'py>(
    py: Python<'py>,
    rows: Vec<Vec<Bound<PyAny>>>,
    columns: Vec<PyRef<PyColumn>>,
) -> Result<(NewMatrix<'py>, Vec<usize>)> {
    let read = |cell: &Bound<PyAny>, column: &Column| match &column.kind {
        _ if cell.is_none() => Some(f64::NAN),
        Kind::Number if cell.is_instance_of::<PyFloat>() || cell.is_instance_of::<PyInt>() => {
            cell.extract().ok()
        }
        Kind::Category { levels } => {
            Some(levels.number_of(cell.cast_exact::<PyString>().ok()?.to_str().ok()?))
        }
        _ => None,
    };
    let (mut matrix, mut unread) = (zero_matrix(rows.len(), columns.len())?, Vec::new());
    for (place, column) in columns.iter().enumerate() {
        let outcome = rows.iter().enumerate().try_for_each(|(row, cells)| {
            read(cells.get(place)?, &column.0).map(|number| matrix[[row, place]] = number)
        });
        unread.extend(outcome.is_none().then_some(place));
    }
    Ok((matrix.into_pyarray(py), unread))
}

fn map_texts<'py>(
    texts: &Bound<'py, PyList>,
    read: impl Fn(&str) -> Result<f64>,
) -> PyResult<NewList<'py>> {
    let mut numbers = Vec::new();
    for text in texts {
        numbers.try_push(read(&text.cast::<PyString>()?.to_string_lossy())?)?;
    }
    Ok(numbers.into_pyarray(texts.py()))
}

#[pyclass(name = "Encoder", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyEncoder(pub(super) Encoder);

#[pymethods]
impl PyEncoder {
    /// Reads what `to_bytes` wrote.
    #[new]
    fn new(contents: &[u8]) -> PyResult<Self> {
        Ok(Self(Encoder::from_bytes(contents)?))
    }

    #[staticmethod]
    fn fit(columns: Vec<PyColumn>, inputs: Matrix, weights: Option<List>) -> Result<Self> {
        let columns = columns.into_iter().map(|column| column.0).try_vec()?;
        Encoder::fit(Some(&columns), inputs.as_array(), optional_floats(&weights)?.as_deref())
            .map(Self)
    }

    #[staticmethod]
    fn of_format_1(columns: Vec<PyColumn>, fills: Vec<f64>, levels: Vec<Vec<f64>>) -> Result<Self> {
        let columns = columns.into_iter().map(|column| column.0).try_vec()?;
        Encoder::of_format_1(columns, &fills, &levels).map(Self)
    }

    fn encode<'py>(&self, inputs: Matrix<'py>) -> PyResult<NewMatrix<'py>> {
        let (numpy, inputs) = (inputs.py().import("numpy")?, inputs.as_array());
        self.0.encoded_size(inputs)?;
        // NumPy asks for huge pages, and page faults are most of a large table's time.
        let zeros = numpy.call_method1("zeros", ((inputs.nrows(), self.0.width()),))?;
        let encoded = zeros.cast_into::<PyArray2<f64>>()?;
        self.0.encode_into(inputs, encoded.readwrite().as_slice_mut()?);
        Ok(encoded)
    }

    /// The centres and spreads with which each of the table's columns has unit variance.
    fn standardization<'py>(
        &self,
        encoded: Matrix<'py>,
        weights: Option<List>,
    ) -> Result<[NewList<'py>; 2]> {
        let weights = optional_floats(&weights)?;
        let mut scaling = Normalizer::Standard.fit(encoded.as_array(), weights.as_deref())?;
        self.0.balance(&mut scaling);
        Ok([scaling.center, scaling.spread].map(|values| values.into_pyarray(encoded.py())))
    }

    #[getter]
    fn columns(&self) -> Result<Vec<PyColumn>> {
        self.0.columns().iter().cloned().map(PyColumn).try_vec()
    }

    #[getter]
    fn sources(&self) -> Result<Vec<usize>> {
        self.0.sources()
    }

    #[getter]
    fn suffixes(&self) -> Result<Vec<String>> {
        self.0.suffixes()
    }

    #[getter]
    fn many_levelled(&self) -> Result<Vec<usize>> {
        self.0.many_levelled()
    }

    /// In MessagePack, as a base model's step holds it.
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, &crate::runtime::stored::encode(&self.0, 0)?)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.to_bytes()?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>(), (self.to_bytes(py)?,)).into_pyobject(py)
    }
}
