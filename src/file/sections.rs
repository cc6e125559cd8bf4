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
use crate::data::scaling::FARTHEST;
use crate::formula::custom::CustomFormulas;
use crate::model::Contents;
use crate::model::growth::Growth;
use crate::model::head::{Derived, Head, Rule, Settings, Training, Trial};
use crate::model::reader::Reader;
use crate::runtime::error::{Error, Result};
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::TryVec;
use crate::runtime::stored::{self, Lazy};
use crate::stream::Stream;
use crate::uncertainty::{Novelty, Residuals, Sets};
use crate::{Control, Folds, Model, Names};

/// A section that cannot be rebuilt, so every version up to `NEWEST` is read.
pub(super) type Permanent<T, const NEWEST: u32> = Section<T, 1, NEWEST>;
/// A section that is read in one version, and rebuilt if it has any other.
type Rebuildable<T, const VERSION: u32> = Section<T, VERSION, VERSION>;

#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "O: Serialize", deserialize = "O: Deserialize<'de>"))]
struct Payload<'a, O> {
    #[serde(with = "stored::list")]
    outputs: Vec<O>,
    #[serde(default)]
    names: Permanent<Cow<'a, Names>, 1>,
}

/// The sections of one output. They borrow from a model that is saved, and own what is loaded.
#[derive(Serialize, Deserialize)]
struct Output<'a> {
    #[serde(default)]
    predictor: Permanent<Predictor<'a>, 1>,
    #[serde(default)]
    training: Permanent<TrainingRows<'a>, 1>,
    #[serde(default)]
    calibrator: Rebuildable<Calibrator<'a>, 3>,
    #[serde(default)]
    online: Rebuildable<Arc<Stream>, 2>,
    /// The rows since the last renewal, and the counts that time the next.
    #[serde(default)]
    recent: Permanent<Growth, 1>,
}

#[derive(Serialize, Deserialize)]
struct Predictor<'a> {
    settings: Cow<'a, Settings>,
    reader: Cow<'a, Reader>,
    rule: Cow<'a, Rule>,
    limits: Limits,
}

/// The sizes at which a query's numbers are clipped, so that sums of their squares stay finite.
/// The whole crate relies on them, so a file with other limits is refused.
#[derive(PartialEq, Serialize, Deserialize)]
struct Limits {
    /// Of a standardised value.
    standardised: f64,
    /// Of a base model's prediction.
    value: f64,
}

const LIMITS: Limits = Limits { standardised: FARTHEST, value: MAX_VALUE };

/// What the calibrator and the online state are rebuilt from.
#[derive(Serialize, Deserialize)]
struct TrainingRows<'a> {
    data: Arc<Training>,
    folds: Arc<Folds>,
    held_out: Cow<'a, Lazy<Trial>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Calibrator<'a> {
    residuals: Cow<'a, Lazy<Residuals>>,
    sets: Cow<'a, Lazy<Sets>>,
    novelty: Cow<'a, Lazy<Novelty>>,
}

/// The payload, after `header` bytes of zeros.
pub(super) fn write(model: &Model, header: usize) -> Result<Vec<u8>> {
    let outputs = model.heads.iter().map(Output::of).try_vec()?;
    stored::encode(&Payload { outputs, names: Section::Read(Cow::Borrowed(&model.names)) }, header)
}

pub(super) fn read(body: &[u8], custom: &CustomFormulas) -> Result<Model> {
    let Payload::<Loaded> { outputs, names } = stored::decode(body)?;
    let names = Arc::new(names.required("names")?.into_owned());
    let rebuilds = outputs.iter().map(|output| output.lacks_stream).try_vec()?;
    let heads = outputs.into_iter().map(|output| output.head).try_vec()?;
    let mut model = Model::checked(Contents { heads, names })?.attach(custom)?;
    for (head, _) in model.heads.iter_mut().zip(rebuilds).filter(|(_, rebuilds)| *rebuilds) {
        head.rebuild_stream(&Control::serial())?;
    }
    Ok(model)
}

/// An output is joined as soon as it is read, so that a long list of empty ones fails at once.
#[derive(Deserialize)]
#[serde(try_from = "Output")]
struct Loaded {
    head: Head,
    lacks_stream: bool,
}

impl TryFrom<Output<'_>> for Loaded {
    type Error = &'static str;

    fn try_from(output: Output) -> std::result::Result<Self, Self::Error> {
        let skipped = matches!(output.online, Section::Skipped(_));
        let head = output.into_head().map_err(stored::remember)?;
        let lacks_stream = head.growth.stream.is_none() && (skipped || head.is_ordered());
        Ok(Self { head, lacks_stream })
    }
}

impl<'a> Output<'a> {
    fn of(head: &'a Head) -> Self {
        let (derived, mut recent) = (&*head.derived, head.growth.clone());
        Self {
            predictor: Section::Read(Predictor {
                settings: Cow::Borrowed(&head.settings),
                reader: Cow::Borrowed(&head.reader),
                rule: Cow::Borrowed(&head.rule),
                limits: LIMITS,
            }),
            training: Section::Read(TrainingRows {
                data: head.training.clone(),
                folds: head.folds.clone(),
                held_out: Cow::Borrowed(&derived.trial),
            }),
            calibrator: Section::Read(Calibrator {
                residuals: Cow::Borrowed(&derived.residuals),
                sets: Cow::Borrowed(&derived.sets),
                novelty: Cow::Borrowed(&derived.novelty),
            }),
            online: recent.stream.take().map_or(Section::Absent, Section::Read),
            recent: Section::Read(recent),
        }
    }

    fn into_head(self) -> Result<Head> {
        let predictor = self.predictor.required("predictor")?;
        if predictor.limits != LIMITS {
            return Err(corrupt("it clips numbers at other limits than this release does"));
        }
        let training = self.training.required("training")?;
        let mut growth = self.recent.required("recent")?;
        growth.stream = self.online.optional();
        let calibrator = self.calibrator.optional().unwrap_or_default();
        Ok(Head {
            settings: predictor.settings.into_owned(),
            reader: predictor.reader.into_owned(),
            rule: predictor.rule.into_owned(),
            training: training.data,
            folds: training.folds,
            derived: Arc::new(Derived {
                trial: training.held_out.into_owned(),
                residuals: calibrator.residuals.into_owned(),
                sets: calibrator.sets.into_owned(),
                novelty: calibrator.novelty.into_owned(),
                ..Derived::default()
            }),
            growth,
        })
    }
}

/// `[version, contents]`, or nil. It is written as `NEWEST`, and read from `OLDEST` to `NEWEST`.
#[derive(Default)]
pub(super) enum Section<T, const OLDEST: u32, const NEWEST: u32> {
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

    pub(super) fn required(self, section: &'static str) -> Result<T> {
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
