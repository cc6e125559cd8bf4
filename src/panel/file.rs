//! A blender in a model file: the usual header, and a payload of two sections.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::predictor::Predictor;
use super::rows::Rows;
use super::{ForecastBlender, Schema, Settings};
use crate::file::{self, Contents, Permanent, Section};
use crate::runtime::error::{Result, require_positive, require_size};
use crate::runtime::memory::copied_matrix;
use crate::runtime::stored::{self, Lazy};

#[derive(Serialize, Deserialize)]
struct Payload<'a> {
    blender: Permanent<Fitted<'a>, 1>,
    #[serde(default)]
    backtests: Permanent<Arc<Rows>, 1>,
}

#[derive(Serialize, Deserialize)]
struct Fitted<'a> {
    schema: Cow<'a, Schema>,
    settings: Settings,
    calendar: Calendar,
    ids: Ids<'a>,
    predictor: Arc<Predictor>,
    #[serde(with = "stored::optional_matrix")]
    held_out: Option<Array2<f64>>,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Ids<'a>(Cow<'a, [String]>);

impl<'de> Deserialize<'de> for Ids<'_> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        stored::texts::deserialize(from).map(|ids| Self(ids.into()))
    }
}

impl ForecastBlender {
    /// Writes the blender atomically, as [`Model::save`](crate::Model::save) does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::write(path.as_ref(), &self.to_bytes()?)
    }

    /// Reads a blender that Rust or Python saved.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_bytes(&file::read(path.as_ref())?)
    }

    /// The contents of the blender's file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let fitted = Fitted {
            schema: Cow::Borrowed(&self.schema),
            settings: self.settings,
            calendar: self.calendar,
            ids: Ids(Cow::Borrowed(&self.ids)),
            predictor: self.predictor.clone(),
            held_out: self.held_out.get().map(|own| copied_matrix(own.view())).transpose()?,
        };
        let backtests = self.rows.clone().map_or(Section::Absent, Section::Read);
        stored::encode(&Payload { blender: Section::Read(fitted), backtests }, file::HEADER)
            .map(file::seal)
    }

    /// Reads the contents of a blender's file. Time and memory are proportional to their length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        file::open(bytes, Contents::Blender, |_, body| {
            let Payload { blender, backtests } = stored::decode(body)?;
            let Fitted { schema, settings, calendar, ids, predictor, held_out } =
                blender.required("blender")?;
            let rows = match backtests {
                Section::Absent => None,
                section => Some(section.required("backtests")?),
            };
            let (schema, ids) = (schema.into_owned(), ids.0.into_owned().into());
            let blender = Self {
                schema,
                settings,
                calendar,
                ids,
                predictor,
                rows,
                held_out: Lazy::new(held_out),
            };
            blender.check().map(|()| blender)
        })
    }

    fn check(&self) -> Result<()> {
        self.schema.check()?;
        self.settings.check()?;
        if let Calendar::Even { spacing } = self.calendar {
            require_positive("the calendar's spacing", spacing)?;
        }
        let rising = self.ids.array_windows().filter(|[a, b]| a < b).count();
        require_size("sorted ids", self.ids.len(), rising + 1)?;
        self.predictor.check(&self.schema, self.ids.len())?;
        if let Some(errors) = self.held_out.get() {
            require_size("lines of held-out errors", self.schema.models.len() + 1, errors.nrows())?;
            require_size("kinds of held-out errors", 3, errors.ncols())?;
        }
        self.rows.iter().try_for_each(|rows| rows.check(&self.ids, &self.schema))
    }
}
