//! Stores the cells. They overlap, so that a point lies in about three, and it is written only once.
//!
//! The stored form is a plain list of cells, or else a map of `points` and `cells`.

use ndarray::Array2;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::cell::Cell;
use crate::data::features::select_rows;
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{Grow, TryVec, copied, copied_matrix, zero_matrix, zeros};
use crate::runtime::stored;

/// The most uses of the average point, so that memory stays proportional to the file's size.
const MAX_USES: usize = 8;

#[derive(Serialize, Deserialize)]
struct Shared {
    /// Rows by axes.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    #[serde(with = "stored::list")]
    cells: Vec<SharedCell>,
}

/// A [`Cell`] with the numbers of its points.
#[derive(Serialize, Deserialize)]
struct SharedCell {
    #[serde(with = "stored::packed")]
    rows: Vec<usize>,
    #[serde(with = "stored::matrix")]
    coefficients: Array2<f64>,
    #[serde(with = "stored::floats")]
    means: Vec<f64>,
    #[serde(with = "stored::matrix")]
    votes: Array2<f64>,
}

impl Shared {
    /// `None` for one cell, or beyond [`MAX_USES`].
    fn of(cells: &[Cell]) -> Result<Option<Self>> {
        let [first, _, ..] = cells else { return Ok(None) };
        let point = |&(cell, place): &(usize, usize)| cells[cell].points.column(place);
        let bits = |entry: &(usize, usize)| point(entry).into_iter().map(|x| x.to_bits());
        let (mut entries, mut shared) = (Vec::new(), Vec::new());
        for (number, Cell { points, coefficients, means, votes }) in cells.iter().enumerate() {
            (0..points.ncols()).try_for_each(|place| entries.try_push((number, place)))?;
            shared.try_push(SharedCell {
                rows: zeros(points.ncols())?,
                coefficients: copied_matrix(coefficients.view())?,
                means: copied(means)?,
                votes: copied_matrix(votes.view())?,
            })?;
        }
        entries.sort_unstable_by(|a, b| bits(a).cmp(bits(b)));
        let distinct = entries.chunk_by(|a, b| bits(a).eq(bits(b))).try_vec()?;
        let mut points = zero_matrix(distinct.len(), first.points.nrows())?;
        for (row, uses) in distinct.iter().enumerate() {
            points.row_mut(row).assign(&point(&uses[0]));
            uses.iter().for_each(|&(cell, place)| shared[cell].rows[place] = row);
        }
        Ok((entries.len() <= MAX_USES * distinct.len()).then_some(Self { points, cells: shared }))
    }

    fn into_cells(self) -> Result<Vec<Cell>> {
        let (all, count) = (self.cells.iter().flat_map(|cell| &cell.rows), self.points.nrows());
        let (uses, last) = (all.clone().count(), all.max().copied().unwrap_or(0));
        require(last < count, "a cell's point", "among the points", last as f64)?;
        require(uses / MAX_USES <= count, "the points' uses", "at most 8 each", uses as f64)?;
        let mut cells = Vec::new();
        for SharedCell { rows, coefficients, means, votes } in self.cells {
            let points = copied_matrix(select_rows(self.points.view(), &rows)?.t())?;
            cells.try_push(Cell { points, coefficients, means, votes })?;
        }
        Ok(cells)
    }
}

pub(super) fn serialize<S: Serializer>(
    cells: &[Cell],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    match Shared::of(cells).map_err(|cause| ser::Error::custom(stored::remember(cause)))? {
        Some(shared) => shared.serialize(serializer),
        None => cells.serialize(serializer),
    }
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Vec<Cell>, D::Error> {
    deserializer.deserialize_any(EitherForm)
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Vec<Cell>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a process's cells")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, cells: A) -> std::result::Result<Vec<Cell>, A::Error> {
        stored::list::deserialize(SeqAccessDeserializer::new(cells))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> std::result::Result<Vec<Cell>, A::Error> {
        let cells = Shared::deserialize(MapAccessDeserializer::new(fields))?.into_cells();
        cells.map_err(|cause| de::Error::custom(stored::remember(cause)))
    }
}
