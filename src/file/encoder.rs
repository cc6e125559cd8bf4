//! An encoder on its own, as the pickle of a base model holds it: the magic, then one section.

use super::sections::Permanent;
use super::{MAGIC, v2};
use crate::Encoder;
use crate::runtime::error::Result;
use crate::runtime::stored;

type Stored<T> = Permanent<T, 1>;

impl Encoder {
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = stored::encode(&Stored::Read(self), MAGIC.len())?;
        bytes[..MAGIC.len()].copy_from_slice(MAGIC);
        Ok(bytes)
    }

    /// Bytes without the magic are of format 2.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let section: Stored<Self> = match bytes.strip_prefix(MAGIC) {
            Some(body) => stored::decode(body)?,
            None => stored::decode(&v2::convert_encoder(bytes)?)?,
        };
        let encoder = section.required("encoder")?;
        encoder.check().map(|()| encoder)
    }
}
