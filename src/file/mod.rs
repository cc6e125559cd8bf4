//! The model file: a header with a checksum, then [`sections`] in MessagePack. `docs/storage.md`
//! gives the layout. The readers of the older formats, [`v1`] and [`v2`], only convert.

#[cfg_attr(not(feature = "python"), allow(dead_code))]
mod encoder;
mod positional;
mod sections;
pub(crate) mod v1;
mod v2;

use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

pub(crate) use self::sections::{Permanent, Section};
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::Grow;
use crate::runtime::stored;
use crate::{Control, Model};

const MAGIC: &[u8; 8] = b"MIXCOBRA";
/// The version of the container. Each section has its own.
const VERSION: u32 = 3;
/// The magic, the version, the payload's length and its checksum.
pub(crate) const HEADER: usize = 24;

struct Header {
    version: u32,
    length: u64,
    checksum: u32,
}

impl Model {
    /// Writes the model atomically: `path` holds either its old contents or the whole model. A
    /// symbolic link is followed, and a file that is replaced keeps its mode. Anything at `path`
    /// that is not a regular file, such as a pipe, is an error.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write(path.as_ref(), &self.to_bytes()?)
    }

    /// Reads a model that Rust or Python saved, with this release or an earlier one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_bytes(&read(path.as_ref())?)
    }

    /// The contents of the model's file. The intervals are calibrated first, if they are not yet.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_with(&Control::new())
    }

    /// Like [`Model::to_bytes`], under a [`Control`].
    pub fn to_bytes_with(&self, control: &Control) -> Result<Vec<u8>> {
        if self.needs_custom_formulas() {
            return Err(Error::CannotStoreCustom);
        }
        for output in self.parts().iter().filter(|output| output.stores_calibrator()) {
            output.calibrate(control)?;
        }
        self.encode(control)
    }

    /// Reads the contents of a model file. Time and memory are proportional to their length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes, &CustomFormulas::default())
    }

    /// The file's bytes for the model as it stands, without custom formulas.
    pub(crate) fn encode(&self, control: &Control) -> Result<Vec<u8>> {
        for output in self.parts().iter().filter(|output| output.predicts_from_residuals()) {
            output.calibrate(control)?;
        }
        sections::write(self, HEADER).map(seal)
    }

    pub(crate) fn decode(bytes: &[u8], custom: &CustomFormulas) -> Result<Self> {
        open(bytes, Contents::Model, |version, body| match version {
            1 => v1::read(body),
            2 => v2::convert(body).and_then(|body| sections::read(&body, custom)),
            _ => sections::read(body, custom),
        })
    }
}

/// What a file holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Model,
    Blender,
}

impl Contents {
    /// A blender's payload has a section named `blender`.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        // A map, since serde would also read a struct from any list.
        type Sections<'a> = std::collections::BTreeMap<&'a str, serde::de::IgnoredAny>;
        // A model starts with its `outputs`, which spares it a walk through all of them.
        let body = bytes.get(HEADER..).unwrap_or_default();
        let is_blender = Header::read(bytes).is_ok_and(|header| header.version >= 3)
            && !body.get(2..).is_some_and(|key| key.starts_with(b"outputs"))
            && stored::decode(body).is_ok_and(|found: Sections| found.contains_key("blender"));
        if is_blender { Self::Blender } else { Self::Model }
    }

    fn name(self) -> &'static str {
        if self == Self::Blender { "ForecastBlender" } else { "Model" }
    }
}

/// Fills in the header, for which `bytes` start with room.
pub(crate) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    let (header, body) = bytes.split_at_mut(HEADER);
    let (length, checksum) = (body.len() as u64, crc32fast::hash(body));
    header.copy_from_slice(
        &[&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()]
            .concat(),
    );
    bytes
}

/// Checks the header, and hands the format's version and the payload to `read`.
pub(crate) fn open<T>(
    bytes: &[u8],
    expected: Contents,
    read: impl FnOnce(u32, &[u8]) -> Result<T>,
) -> Result<T> {
    let Header { version, length, checksum } = Header::read(bytes)?;
    let body = &bytes[HEADER..];
    if body.len() as u64 != length {
        return Err(corrupt("it is truncated, or has bytes after its end"));
    }
    if crc32fast::hash(body) != checksum {
        return Err(corrupt("its checksum does not match, so it was altered"));
    }
    let found = Contents::of(bytes);
    if found != expected {
        return Err(Error::WrongFile { found: found.name(), expected: expected.name() });
    }
    read(version, body).map_err(|error| match error {
        Error::OutOfMemory(_)
        | Error::CorruptFile(_)
        | Error::NewerSection { .. }
        | Error::Callback(_) => error,
        _ => corrupt(error),
    })
}

/// A file's bytes, as far as its header says.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(HEADER as u64).read_to_end(&mut bytes)?;
    // One byte more shows up a file that is too long.
    let length = Header::read(&bytes)?.length.saturating_add(1);
    bytes.make_room(HEADER + length.min(file.metadata()?.len()) as usize)?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    /// Linux gives up after as many.
    const MOST_LINKS: usize = 40;
    // Unlike `canonicalize`, this also follows a link whose target does not exist yet.
    let links = std::iter::successors(Some(path.to_owned()), |link| {
        Some(link.parent()?.join(link.read_link().ok()?))
    });
    let target = links.take(MOST_LINKS).last().unwrap_or_default();
    // Renaming onto a pipe or a device would replace it. This asks about `path`, since the
    // system's own links, such as /dev/stdout, may lead to a pipe that has no name.
    match path.metadata() {
        Ok(found) if !found.is_file() => {
            let kind =
                if found.is_dir() { ErrorKind::IsADirectory } else { ErrorKind::InvalidInput };
            let reason = format!("cannot save to {}: it is not a regular file", path.display());
            return Err(std::io::Error::new(kind, reason).into());
        }
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    let mut file = AtomicWriteFile::open(target)?;
    file.write_all(bytes)?;
    Ok(file.commit()?)
}

impl Header {
    fn read(bytes: &[u8]) -> Result<Self> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err(corrupt("it does not start with the magic number"));
        }
        let header = bytes.get(..HEADER).ok_or_else(|| corrupt("it is truncated"))?;
        let number = |field: std::ops::Range<usize>| {
            header[field].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        match number(8..12) as u32 {
            0 => Err(corrupt("its format version is 0")),
            version @ ..=VERSION => {
                Ok(Self { version, length: number(12..20), checksum: number(20..24) as u32 })
            }
            found => Err(Error::NewerFile { found, supported: VERSION }),
        }
    }
}

fn corrupt(reason: impl ToString) -> Error {
    Error::CorruptFile(reason.to_string())
}
