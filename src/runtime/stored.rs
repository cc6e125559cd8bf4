//! Values in MessagePack with named fields, decoded without trusting the file or the allocator.
//!
//! serde's own `Vec` aborts when memory runs out. Every stored `Vec` and `Array2` therefore names
//! one of these modules, as in `#[serde(with = "stored::floats")]`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use ndarray::Array2;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::error::Error;
use super::memory::{Grow, TryVec, check_allocation, zeros};

/// How deep lists and maps may nest. A model needs about 12; the limit guards the call stack.
const MAX_DEPTH: usize = 64;

thread_local! {
    /// serde's custom errors hold only a text, so the typed cause waits here.
    static CAUSE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Keeps `cause` for [`encode`] or [`decode`] to return, and returns a text for serde's own error.
pub(crate) fn remember(cause: Error) -> &'static str {
    CAUSE.set(Some(cause));
    "see the cause"
}

/// A part of a model that is computed on first use, and stored if it has been.
#[derive(Clone)]
pub(crate) struct Lazy<T>(OnceLock<T>);

impl<T> Lazy<T> {
    pub(crate) fn new(value: Option<T>) -> Self {
        Self(value.map_or_else(OnceLock::new, OnceLock::from))
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// Two threads may both compute it. They get the same value, and neither waits for the other.
    pub(crate) fn get_or(&self, compute: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
        match self.0.get() {
            Some(value) => Ok(value),
            None => compute().map(|value| self.0.get_or_init(|| value)),
        }
    }
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T: Serialize> Serialize for Lazy<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lazy<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self::new)
    }
}

/// A buffer that reports a failed allocation through [`remember`].
pub(crate) struct Output(pub(crate) Vec<u8>);

impl std::io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        if bytes.len() > self.0.capacity() - self.0.len() {
            self.grow(bytes.len())?;
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Output {
    #[cold]
    fn grow(&mut self, more: usize) -> std::io::Result<()> {
        let needed = self.0.len() + more;
        self.0
            .make_room(needed + needed / 2)
            .map_err(|cause| std::io::Error::other(remember(cause)))
    }

    pub(crate) fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        value.serialize(&mut rmp_serde::Serializer::new(self).with_struct_map()).map_err(failure)
    }
}

/// `value` in MessagePack, after `header` bytes of zeros.
pub(crate) fn encode(value: &impl Serialize, header: usize) -> Result<Vec<u8>, Error> {
    let mut output = Output(zeros(header)?);
    output.put(value).map(|()| output.0)
}

pub(crate) fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).map_err(failure)
}

/// The cause that was [remembered](remember), or else the encoding's own complaint.
pub(crate) fn failure(error: impl std::fmt::Display) -> Error {
    // A complaint may quote a whole string of the file.
    let complaint = || format!("its parts cannot be read ({:.200})", error.to_string());
    CAUSE.take().unwrap_or_else(|| Error::CorruptFile(complaint()))
}

/// A `String`, whose length the file chooses.
pub(crate) mod text {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(text)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<String, D::Error> {
        let (text, mut owned) = (<&str>::deserialize(deserializer)?, String::new());
        check_allocation::<u8>(text.len(), owned.try_reserve_exact(text.len()).is_ok())
            .map_err(|cause| de::Error::custom(remember(cause)))?;
        Ok(owned + text)
    }
}

/// A `Vec<String>`.
pub(crate) mod texts {
    use super::*;
    pub(crate) use list::serialize;

    #[derive(Deserialize)]
    struct Text(#[serde(with = "text")] String);

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<String>, D::Error> {
        let texts = list::deserialize(deserializer)?.into_iter().map(|Text(text)| text).try_vec();
        texts.map_err(|cause| de::Error::custom(remember(cause)))
    }
}

/// A `Vec` of anything.
pub(crate) mod list {
    use super::*;

    /// A generous bound on what one element allocates by itself, such as a short name.
    const ELEMENT_BYTES: usize = 64;

    pub(crate) fn serialize<T: Serialize, S: Serializer>(
        values: &[T],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        values.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<T>, D::Error> {
        deserializer.deserialize_seq(Elements(PhantomData))
    }

    struct Elements<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Elements<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
            let mut values = Vec::new();
            while let Some(value) = elements.next_element()? {
                let owns_memory = std::mem::needs_drop::<T>();
                values
                    .try_push(value)
                    .and_then(|()| {
                        if owns_memory {
                            check_allocation::<u8>(ELEMENT_BYTES, true)
                        } else {
                            Ok(())
                        }
                    })
                    .map_err(|cause| de::Error::custom(remember(cause)))?;
            }
            Ok(values)
        }
    }
}

/// A value that a [`packed`] array holds in a fixed number of little-endian bytes.
pub(crate) trait Packed: Copy + Serialize + DeserializeOwned {
    type Bytes: Pod;

    /// `None` if it does not fit.
    fn pack(self) -> Option<Self::Bytes>;
    fn unpack(bytes: Self::Bytes) -> Self;
}

impl Packed for f64 {
    type Bytes = [u8; 8];

    fn pack(self) -> Option<[u8; 8]> {
        Some(self.to_le_bytes())
    }

    fn unpack(bytes: [u8; 8]) -> Self {
        Self::from_le_bytes(bytes)
    }
}

impl Packed for usize {
    type Bytes = [u8; 4];

    fn pack(self) -> Option<[u8; 4]> {
        u32::try_from(self).ok().map(u32::to_le_bytes)
    }

    fn unpack(bytes: [u8; 4]) -> Self {
        u32::from_le_bytes(bytes) as Self
    }
}

/// A long `Vec`, as one string of bytes, which is far quicker than a [`list`]. A list is read too.
/// It is written for a few values, for one that does not fit, and beyond MessagePack's 4 GiB.
pub(crate) mod packed {
    use super::*;

    /// So few values are not worth a buffer.
    const FEW: usize = 4;

    pub(crate) fn serialize<T: Packed, S: Serializer>(
        values: &[T],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        if values.len() <= FEW
            || u32::try_from(values.len() * size_of::<T::Bytes>()).is_err()
            || values.iter().any(|value| value.pack().is_none())
        {
            return list::serialize(values, serializer);
        }
        let bytes = values.iter().map(|value| value.pack().unwrap_or_else(Zeroable::zeroed));
        let bytes = bytes.try_vec().map_err(|cause| ser::Error::custom(remember(cause)))?;
        serializer.serialize_bytes(bytemuck::cast_slice(&bytes))
    }

    pub(crate) fn deserialize<'de, T: Packed, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<T>, D::Error> {
        deserializer.deserialize_bytes(Values(PhantomData))
    }

    struct Values<T>(PhantomData<T>);

    impl<'de, T: Packed> Visitor<'de> for Values<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an array of numbers")
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Vec<T>, E> {
            let values: &[T::Bytes] = bytemuck::try_cast_slice(bytes)
                .map_err(|_| E::custom("an array of numbers ends within one"))?;
            let values = values.iter().copied().map(T::unpack).try_vec();
            values.map_err(|cause| E::custom(remember(cause)))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Vec<T>, A::Error> {
            list::deserialize(SeqAccessDeserializer::new(elements))
        }
    }
}

/// A [`packed`] `Vec<f64>`, which needs no buffer where memory is little-endian too.
pub(crate) mod floats {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        values: &[f64],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        if cfg!(target_endian = "little") && u32::try_from(size_of_val(values)).is_ok() {
            return serializer.serialize_bytes(bytemuck::cast_slice(values));
        }
        packed::serialize(values, serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<f64>, D::Error> {
        packed::deserialize(deserializer)
    }
}

/// A `Vec<f64>` as a [`list`], each value in the fewest bytes that hold it exactly. A tree's
/// thresholds are often 32-bit floats, and its leaves 0 or 1.
pub(crate) mod short_floats {
    use super::*;
    pub(crate) use list::deserialize;

    #[derive(Serialize)]
    #[serde(untagged)]
    enum Number {
        Whole(u8),
        Single(f32),
        Double(f64),
    }

    pub(crate) fn serialize<S: Serializer>(
        values: &[f64],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(values.iter().map(|&value| match (value as u8, value as f32) {
            (whole, _) if f64::from(whole) == value => Number::Whole(whole),
            (_, single) if f64::from(single) == value => Number::Single(single),
            _ => Number::Double(value),
        }))
    }
}

/// An `Array2<f64>`: its shape, and its [`floats`] row by row.
pub(crate) mod matrix {
    use super::*;

    #[derive(Serialize)]
    struct Borrowed<'a> {
        rows: usize,
        columns: usize,
        #[serde(with = "floats")]
        values: &'a [f64],
    }

    #[derive(Deserialize)]
    struct Owned {
        rows: u32,
        columns: u32,
        #[serde(with = "floats")]
        values: Vec<f64>,
    }

    pub(crate) fn serialize<S: Serializer>(
        matrix: &Array2<f64>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let values = matrix.as_standard_layout();
        let values = values.as_slice().expect("the layout is standard");
        Borrowed { rows: matrix.nrows(), columns: matrix.ncols(), values }.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Array2<f64>, D::Error> {
        let Owned { rows, columns, values } = Owned::deserialize(deserializer)?;
        Array2::from_shape_vec((rows as usize, columns as usize), values).map_err(de::Error::custom)
    }
}

/// Stores an `Option` of what `$inner` stores.
macro_rules! optional {
    ($name:ident, $inner:literal, $value:ty) => {
        pub(crate) mod $name {
            use super::*;

            #[derive(Serialize)]
            struct Borrowed<'a>(#[serde(with = $inner)] &'a $value);

            #[derive(Deserialize)]
            struct Owned(#[serde(with = $inner)] $value);

            pub(crate) fn serialize<S: Serializer>(
                value: &Option<$value>,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                value.as_ref().map(Borrowed).serialize(serializer)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
                deserializer: D,
            ) -> Result<Option<$value>, D::Error> {
                Ok(Option::<Owned>::deserialize(deserializer)?.map(|owned| owned.0))
            }
        }
    };
}

optional!(optional_matrix, "matrix", Array2<f64>);
optional!(optional_indices, "packed", Vec<usize>);
optional!(optional_flags, "list", Vec<bool>);
optional!(optional_floats, "floats", Vec<f64>);
