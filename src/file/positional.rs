//! Rewrites the postcard encoding, whose values are known only by position, as MessagePack with
//! named fields. A [`Shape`] says what the positions mean.

use rmp::encode::{write_array_len, write_bin, write_map_len};
use serde::Deserialize;

use super::corrupt;
use crate::runtime::error::Result;
use crate::runtime::stored::{Output, failure};

/// The type of a stored value.
pub(super) enum Shape {
    /// No bytes at all: the contents of a plain variant.
    Unit,
    /// No bytes either: a number that the format left to its release's code.
    Implied(f64),
    /// The same for a whole number.
    ImpliedCount(u64),
    Bool,
    Byte,
    SignedByte,
    Count,
    Integer,
    Float,
    Text,
    /// A string of bytes that holds little-endian floats.
    Floats,
    Optional(&'static Shape),
    List(&'static Shape),
    /// A list whose length is fixed, and so is not stored.
    Array(u32, &'static Shape),
    Record(&'static [(&'static str, Shape)]),
    /// One of these variants, by its position.
    Choice(&'static [(&'static str, Shape)]),
    /// The contents of a section, which gets this version.
    Section(u32, &'static Shape),
}

/// `input`, which holds one `shape`, in MessagePack.
pub(super) fn convert(shape: &Shape, input: &[u8]) -> Result<Vec<u8>> {
    let mut converter = Converter { input, output: Output(Vec::new()) };
    converter.convert(shape).map(|()| converter.output.0)
}

struct Converter<'a> {
    input: &'a [u8],
    output: Output,
}

impl<'a> Converter<'a> {
    fn take<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(self.input).map_err(failure)?;
        self.input = rest;
        Ok(value)
    }

    fn copy<T: Deserialize<'a> + serde::Serialize>(&mut self) -> Result<()> {
        let value: T = self.take()?;
        self.output.put(&value)
    }

    /// Every element takes at least a byte, so a false length soon runs out of input.
    fn elements(&mut self, length: u32, shape: &Shape) -> Result<()> {
        write_array_len(&mut self.output, length).map_err(failure)?;
        (0..length).try_for_each(|_| self.convert(shape))
    }

    fn fields(&mut self, fields: &[(&str, Shape)]) -> Result<()> {
        write_map_len(&mut self.output, fields.len() as u32).map_err(failure)?;
        fields
            .iter()
            .try_for_each(|(name, shape)| self.output.put(name).and_then(|()| self.convert(shape)))
    }

    fn convert(&mut self, shape: &Shape) -> Result<()> {
        match shape {
            Shape::Unit => self.output.put(&()),
            Shape::Implied(value) => self.output.put(value),
            Shape::ImpliedCount(value) => self.output.put(value),
            Shape::Bool => self.copy::<bool>(),
            Shape::Byte => self.copy::<u8>(),
            Shape::SignedByte => self.copy::<i8>(),
            Shape::Count => self.copy::<u64>(),
            Shape::Integer => self.copy::<i64>(),
            Shape::Float => self.copy::<f64>(),
            Shape::Text => self.copy::<&str>(),
            Shape::Floats => {
                let bytes: &[u8] = self.take()?;
                if u32::try_from(bytes.len()).is_ok() {
                    return write_bin(&mut self.output, bytes).map_err(failure);
                }
                // MessagePack's strings end at 4 GiB. Longer arrays are lists of numbers.
                let rest = std::mem::replace(&mut self.input, bytes);
                self.elements(u32::try_from(bytes.len() / 8).map_err(corrupt)?, &Shape::Float)?;
                self.input = rest;
                Ok(())
            }
            Shape::Optional(shape) => {
                let is_present = self.take()?;
                self.convert(if is_present { shape } else { &Shape::Unit })
            }
            Shape::List(shape) => self.take().and_then(|length| self.elements(length, shape)),
            Shape::Array(length, shape) => self.elements(*length, shape),
            Shape::Record(fields) => self.fields(fields),
            Shape::Choice(variants) => match variants.get(self.take::<usize>()?) {
                Some((name, Shape::Unit)) => self.output.put(name),
                Some(variant) => self.fields(std::slice::from_ref(variant)),
                None => Err(corrupt("it holds an unknown variant")),
            },
            Shape::Section(version, contents) => {
                write_array_len(&mut self.output, 2).map_err(failure)?;
                self.output.put(version).and_then(|()| self.convert(contents))
            }
        }
    }
}
