//! The model file. `docs/storage.md` gives the layout.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use ndarray::{Array2, ArrayView2};
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

use crate::model::Spaces;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{HEADROOM, probe, zeros};
use crate::{Candidate, Distance, Features, Kernel, Model, Names, Targets, Voters};

const MAGIC: &[u8; 8] = b"MIXCOBRA";
const VERSION: u32 = 1;
/// The magic, the version, the payload's length and its checksum.
const HEADER: usize = 24;

/// Format version 1. Changing this, or a type within it, needs a new version and a migration.
#[derive(Serialize, Deserialize)]
struct Payload<'a> {
    distance: (Cow<'a, str>, f64),
    kernel: (Cow<'a, str>, f64),
    alpha: f64,
    beta: f64,
    spaces: Cow<'a, Spaces>,
    inputs: Option<Cow<'a, [f64]>>,
    predictions: Cow<'a, [f64]>,
    targets: Cow<'a, Targets>,
    weights: Cow<'a, [f64]>,
    names: Cow<'a, Names>,
}

impl Model {
    /// Writes the model atomically: `path` holds either its old contents or the whole model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(&bytes)?;
        Ok(file.commit()?)
    }

    /// Reads a model that Rust or Python saved.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = std::fs::File::open(path)?;
        let mut bytes = Vec::new();
        (&mut file).take(HEADER as u64).read_to_end(&mut bytes)?;
        let (length, _) = read_header(&bytes)?;
        // One byte more shows up a file that is too long.
        file.take(length.saturating_add(1)).read_to_end(&mut bytes)?;
        Self::from_bytes(&bytes)
    }

    /// The contents of the model's file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        fn flat(rows: &Array2<f64>) -> Cow<'_, [f64]> {
            rows.as_slice().expect("voters keep their rows in standard layout").into()
        }
        let Voters { table, targets, weights, .. } = &self.voters;
        let named = |(name, parameter): (&'static str, f64)| (name.into(), parameter);
        let payload = Payload {
            distance: named(self.distance.to_name()),
            kernel: named(self.kernel.to_name()),
            alpha: self.candidate.alpha,
            beta: self.candidate.beta,
            spaces: Cow::Borrowed(&self.spaces),
            inputs: table.inputs.as_ref().map(flat),
            predictions: flat(&table.predictions),
            targets: Cow::Borrowed(targets),
            weights: weights.into(),
            names: Cow::Borrowed(&self.names),
        };
        let length: usize =
            postcard::serialize_with_flavor(&payload, Size::default()).map_err(corrupt)?;
        let mut bytes = zeros(HEADER + length)?;
        let (header, body) = bytes.split_at_mut(HEADER);
        let checksum = crc32fast::hash(postcard::to_slice(&payload, body).map_err(corrupt)?);
        let fields = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &(length as u64).to_le_bytes(),
            &checksum.to_le_bytes(),
        ];
        header.copy_from_slice(&fields.concat());
        Ok(bytes)
    }

    /// Reads the contents of a model file. Time and memory are proportional to their length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (length, checksum) = read_header(bytes)?;
        let bytes = &bytes[HEADER..];
        if bytes.len() as u64 != length {
            return Err(corrupt("it is truncated, or has bytes after its end"));
        }
        if crc32fast::hash(bytes) != checksum {
            return Err(corrupt("its checksum does not match, so it was altered"));
        }
        // serde cannot report a failed allocation. Its lists take up to twice their stored size.
        probe(bytes.len().saturating_mul(4).saturating_add(HEADROOM))?;
        let payload: Payload = postcard::from_bytes(bytes).map_err(corrupt)?;
        payload.into_model().map_err(|error| {
            if matches!(error, Error::OutOfMemory(_)) { error } else { corrupt(error) }
        })
    }
}

impl Payload<'_> {
    fn into_model(self) -> Result<Model> {
        let rows = self.targets.len().max(1);
        let shaped = |values| {
            ArrayView2::from_shape((rows, <[f64]>::len(values) / rows), values).map_err(corrupt)
        };
        let features = Features {
            inputs: self.inputs.as_deref().map(shaped).transpose()?,
            predictions: shaped(&self.predictions)?,
        };
        let distance = Distance::from_name(&self.distance.0, self.distance.1)?;
        let model = Model {
            voters: Voters::new(
                features,
                self.targets.into_owned(),
                Some(&self.weights),
                distance,
            )?,
            distance,
            kernel: Kernel::from_name(&self.kernel.0, self.kernel.1)?,
            candidate: Candidate { alpha: self.alpha, beta: self.beta },
            spaces: self.spaces.into_owned(),
            names: self.names.into_owned(),
        };
        model.checked()
    }
}

/// The payload's length and checksum.
fn read_header(bytes: &[u8]) -> Result<(u64, u32)> {
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(corrupt("it does not start with the magic number"));
    }
    let header = bytes.get(..HEADER).ok_or_else(|| corrupt("it is truncated"))?;
    let number = |field: std::ops::Range<usize>| {
        header[field].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    match number(8..12) as u32 {
        VERSION => Ok((number(12..20), number(20..24) as u32)),
        0 => Err(corrupt("its format version is 0")),
        found => Err(Error::NewerFile { found, supported: VERSION }),
    }
}

fn corrupt(reason: impl ToString) -> Error {
    Error::CorruptFile(reason.to_string())
}
