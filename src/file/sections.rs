//! Format 3: splits a model into named sections, each with its own version, and joins them again.
//!
//! A new field needs only `#[serde(default)]`, with a default that keeps the old predictions.
//! Unknown fields and sections are skipped, so a field that changes predictions also raises its
//! section's newest version, which makes earlier releases refuse the file.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::corrupt;
use crate::base::BaseModels;
use crate::formula::custom::CustomFormulas;
use crate::model::calibration::Calibrator;
use crate::model::online::Online;
use crate::model::output::Output;
use crate::model::predictor::Predictor;
use crate::model::recent::Recent;
use crate::model::training::Training;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::TryVec;
use crate::runtime::stored::{self, Lazy};
use crate::uncertainty::Residuals;
use crate::{Model, Names};

/// A section that cannot be rebuilt, so every version up to `NEWEST` is read.
pub(crate) type Permanent<T, const NEWEST: u32> = Section<T, 1, NEWEST>;
/// A section that is read in one version, and rebuilt if it has any other.
type Rebuildable<T, const VERSION: u32> = Section<T, VERSION, VERSION>;

#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "O: Serialize", deserialize = "O: Deserialize<'de>"))]
struct Payload<'a, O> {
    #[serde(with = "stored::list")]
    outputs: Vec<O>,
    #[serde(default)]
    names: Permanent<Cow<'a, Names>, 1>,
    #[serde(default)]
    base_models: Permanent<Arc<BaseModels>, 1>,
}

/// The sections of one output. They borrow from a model that is saved, and own what is loaded.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Sections<'a> {
    predictor: Permanent<Cow<'a, Predictor>, 2>,
    training: Permanent<Arc<Training>, 2>,
    calibrator: Rebuildable<Arc<Calibrator>, 3>,
    /// The part of the calibrator that a quantile vote predicts with, and that so must not change.
    residuals: Permanent<Cow<'a, Lazy<Residuals>>, 1>,
    online: Rebuildable<Arc<Online>, 3>,
    recent: Permanent<Cow<'a, Recent>, 1>,
}

/// The payload, after `header` bytes of zeros.
pub(super) fn write(model: &Model, header: usize) -> Result<Vec<u8>> {
    let outputs = model.parts().iter().map(|output| {
        let (calibrator, residuals) = if output.predicts_from_residuals() {
            (Section::Absent, Section::Read(Cow::Borrowed(&output.calibrator.residuals)))
        } else if output.stores_calibrator() {
            (Section::Read(output.calibrator.clone()), Section::Absent)
        } else {
            (Section::Absent, Section::Absent)
        };
        Sections {
            predictor: Section::Read(Cow::Borrowed(&output.predictor)),
            training: Section::Read(output.training.clone()),
            calibrator,
            residuals,
            online: output.online.clone().map_or(Section::Absent, Section::Read),
            recent: Section::Read(Cow::Borrowed(&output.recent)),
        }
    });
    let names = Section::Read(Cow::Borrowed(model.names()));
    let base_models = model.base_models().cloned().map_or(Section::Absent, Section::Read);
    stored::encode(&Payload { outputs: outputs.try_vec()?, names, base_models }, header)
}

pub(super) fn read(body: &[u8], custom: &CustomFormulas) -> Result<Model> {
    let Payload::<Loaded> { outputs, names, base_models } = stored::decode(body)?;
    let outputs = outputs.into_iter().map(|Loaded(output)| output).try_vec()?;
    let model = Model::from_parts(outputs, names.required("names")?.into_owned(), custom)?;
    match base_models {
        Section::Absent => Ok(model),
        section => model.with_base_models(section.required("base_models")?),
    }
}

/// An output is joined as soon as it is read, so that a long list of empty ones fails at once.
#[derive(Deserialize)]
#[serde(try_from = "Sections")]
struct Loaded(Output);

impl TryFrom<Sections<'_>> for Loaded {
    type Error = &'static str;

    fn try_from(sections: Sections) -> std::result::Result<Self, Self::Error> {
        let join = || {
            let mut calibrator = sections.calibrator.optional().unwrap_or_default();
            if !matches!(sections.residuals, Section::Absent) {
                let residuals = sections.residuals.required("residuals")?.into_owned();
                Arc::get_mut(&mut calibrator).expect("it has just been read").residuals = residuals;
            }
            Ok(Output {
                predictor: sections.predictor.required("predictor")?.into_owned(),
                training: sections.training.required("training")?,
                calibrator,
                online: sections.online.optional(),
                recent: sections.recent.required("recent")?.into_owned(),
            })
        };
        join().map(Self).map_err(stored::remember)
    }
}

/// `[version, contents]`, or nil. It is written as `NEWEST`, and read from `OLDEST` to `NEWEST`.
#[derive(Default)]
pub(crate) enum Section<T, const OLDEST: u32, const NEWEST: u32> {
    #[default]
    Absent,
    /// It has this other version.
    Skipped(u32),
    Read(T),
}

impl<T, const OLDEST: u32, const NEWEST: u32> Section<T, OLDEST, NEWEST> {
    fn optional(self) -> Option<T> {
        if let Self::Read(contents) = self { Some(contents) } else { None }
    }

    pub(crate) fn required(self, section: &'static str) -> Result<T> {
        match self {
            Self::Read(contents) => Ok(contents),
            Self::Skipped(found) if found > NEWEST => {
                Err(Error::NewerSection { section, found, supported: NEWEST })
            }
            _ => Err(corrupt(format!("it has no {section} section"))),
        }
    }
}

impl<T: Serialize, const OLDEST: u32, const NEWEST: u32> Serialize for Section<T, OLDEST, NEWEST> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Read(contents) => (NEWEST, contents).serialize(serializer),
            _ => serializer.serialize_none(),
        }
    }
}

impl<'de, T: Deserialize<'de>, const OLDEST: u32, const NEWEST: u32> Deserialize<'de>
    for Section<T, OLDEST, NEWEST>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(SectionVisitor(PhantomData))
    }
}

struct SectionVisitor<T, const OLDEST: u32, const NEWEST: u32>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const OLDEST: u32, const NEWEST: u32> Visitor<'de>
    for SectionVisitor<T, OLDEST, NEWEST>
{
    type Value = Section<T, OLDEST, NEWEST>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a section's version and contents")
    }

    fn visit_unit<E>(self) -> std::result::Result<Self::Value, E> {
        Ok(Section::Absent)
    }

    fn visit_seq<A: SeqAccess<'de>>(
        self,
        mut pair: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let section = match pair.next_element()? {
            Some(version) if (OLDEST..=NEWEST).contains(&version) => {
                pair.next_element()?.map(Section::Read)
            }
            Some(version) => pair.next_element()?.map(|IgnoredAny| Section::Skipped(version)),
            None => None,
        };
        section.ok_or_else(|| de::Error::custom("a section has no contents"))
    }
}
