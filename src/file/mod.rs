//! The model file: a header, then a payload in the postcard encoding. `docs/storage.md` gives the
//! layout.
//!
//! The payload of version 2 is the model's own types. Before one of them changes, copy them all
//! into a frozen module, as `v1` is, and raise [`VERSION`].

pub(crate) mod v1;

use std::io::{Read, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use crate::formula::own::Own;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::Grow;
use crate::runtime::stored;
use crate::{Control, Model};

const MAGIC: &[u8; 8] = b"MIXCOBRA";
const VERSION: u32 = 2;
/// The magic, the version, the payload's length and its checksum.
const HEADER: usize = 24;

struct Header {
    version: u32,
    length: u64,
    checksum: u32,
}

impl Model {
    /// Writes the model atomically: `path` holds either its old contents or the whole model. A
    /// symbolic link is followed, and a file that is replaced keeps its mode.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write(path.as_ref(), &self.to_bytes()?)
    }

    /// Reads a model that Rust or Python saved, with this release or an earlier one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = std::fs::File::open(path)?;
        let mut bytes = Vec::new();
        (&mut file).take(HEADER as u64).read_to_end(&mut bytes)?;
        // One byte more shows up a file that is too long.
        let length = Header::read(&bytes)?.length.saturating_add(1);
        bytes.make_room(HEADER + length.min(file.metadata()?.len()) as usize)?;
        file.take(length).read_to_end(&mut bytes)?;
        Self::from_bytes(&bytes)
    }

    /// The contents of the model's file. The intervals are calibrated first, if they are not yet.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_with(&Control::new())
    }

    /// Like [`Model::to_bytes`], under a [`Control`].
    pub fn to_bytes_with(&self, control: &Control) -> Result<Vec<u8>> {
        if self.needs_own() {
            return Err(Error::Unsupported(
                "a model file cannot hold a distance, kernel, aggregator or normalizer of your own, such as one written in Python: pickle the estimator instead".into(),
            ));
        }
        for head in &self.heads {
            match head.derive(control) {
                // A model that has no row to calibrate on still predicts.
                Err(Error::Unsupported(_)) | Ok(()) => {}
                Err(error) => return Err(error),
            }
        }
        self.encode()
    }

    /// Reads the contents of a model file. Time and memory are proportional to their length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes, &Own::default())
    }

    /// The file's bytes for the model as it stands, without the caller's own formulas.
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        // These are the fields of `Contents`.
        let mut bytes = stored::encode(&(&self.heads, &self.names), HEADER)?;
        let (header, body) = bytes.split_at_mut(HEADER);
        let (length, checksum) = (body.len() as u64, crc32fast::hash(body));
        header.copy_from_slice(
            &[&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()]
                .concat(),
        );
        Ok(bytes)
    }

    pub(crate) fn decode(bytes: &[u8], own: &Own) -> Result<Self> {
        let Header { version, length, checksum } = Header::read(bytes)?;
        let body = &bytes[HEADER..];
        if body.len() as u64 != length {
            return Err(corrupt("it is truncated, or has bytes after its end"));
        }
        if crc32fast::hash(body) != checksum {
            return Err(corrupt("its checksum does not match, so it was altered"));
        }
        let contents = if version == 1 { v1::read(body) } else { stored::decode(body) };
        contents.and_then(Self::checked).and_then(|model| model.attach(own)).map_err(|error| {
            match error {
                Error::OutOfMemory(_) | Error::CorruptFile(_) => error,
                _ => corrupt(error),
            }
        })
    }
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    /// Linux gives up after as many.
    const MOST_LINKS: usize = 40;
    // Unlike `canonicalize`, this also follows a link whose target does not exist yet.
    let links = std::iter::successors(Some(path.to_owned()), |link| {
        Some(link.parent()?.join(link.read_link().ok()?))
    });
    let target = links.take(MOST_LINKS).last().unwrap_or_default();
    if target.is_symlink() {
        target.metadata()?;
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
