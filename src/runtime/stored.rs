//! Lists and matrices in a model file, decoded without trusting the file or the allocator.
//!
//! serde's own `Vec` aborts when memory runs out. Every stored `Vec` and `Array2` therefore names
//! one of these modules, as in `#[serde(with = "stored::floats")]`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;

use ndarray::Array2;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::error::Error;
use super::memory::{Grow, TryVec, granted};

thread_local! {
    /// postcard drops the cause of a custom error, so it waits here.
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

/// `value` in the postcard encoding, after `header` bytes of zeros.
pub(crate) fn encode(value: &impl Serialize, header: usize) -> Result<Vec<u8>, Error> {
    let length = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    let mut bytes = super::memory::zeros(header + length.map_err(failure)?)?;
    postcard::to_slice(value, &mut bytes[header..]).map_err(failure)?;
    Ok(bytes)
}

pub(crate) fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(failure)
}

fn failure(error: postcard::Error) -> Error {
    CAUSE
        .take()
        .unwrap_or_else(|| Error::CorruptFile(format!("its parts cannot be read ({error})")))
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
        granted::<u8>(text.len(), owned.try_reserve_exact(text.len()).is_ok())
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
                    .and_then(
                        |()| if owns_memory { granted::<u8>(ELEMENT_BYTES, true) } else { Ok(()) },
                    )
                    .map_err(|cause| de::Error::custom(remember(cause)))?;
            }
            Ok(values)
        }
    }
}

/// A `Vec<f64>`, as one run of little-endian bytes.
pub(crate) mod floats {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        values: &[f64],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        if cfg!(target_endian = "little") {
            return serializer.serialize_bytes(bytemuck::cast_slice(values));
        }
        let swapped = values.iter().map(|value| value.to_le_bytes()).try_vec();
        let swapped = swapped.map_err(|cause| ser::Error::custom(remember(cause)))?;
        serializer.serialize_bytes(swapped.as_flattened())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<f64>, D::Error> {
        let (values, []) = <&[u8]>::deserialize(deserializer)?.as_chunks() else {
            return Err(de::Error::custom("a list of floats ends within one"));
        };
        let values = values.iter().copied().map(f64::from_le_bytes).try_vec();
        values.map_err(|cause| de::Error::custom(remember(cause)))
    }
}

/// An `Array2<f64>`: its rows, its columns, and its [`floats`] row by row.
pub(crate) mod matrix {
    use super::*;

    struct Flat<'a>(&'a [f64]);

    impl Serialize for Flat<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            floats::serialize(self.0, serializer)
        }
    }

    #[derive(Deserialize)]
    struct Parts(u32, u32, #[serde(with = "floats")] Vec<f64>);

    pub(crate) fn serialize<S: Serializer>(
        matrix: &Array2<f64>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let values = matrix.as_standard_layout();
        let values = values.as_slice().expect("the layout is standard");
        (matrix.nrows(), matrix.ncols(), Flat(values)).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Array2<f64>, D::Error> {
        let Parts(rows, columns, values) = Parts::deserialize(deserializer)?;
        Array2::from_shape_vec((rows as usize, columns as usize), values).map_err(de::Error::custom)
    }
}

/// Stores an `Option` of what `$inner` stores.
macro_rules! optional {
    ($name:ident, $inner:literal, $value:ty) => {
        pub(crate) mod $name {
            use super::*;

            #[derive(Serialize)]
            struct Lent<'a>(#[serde(with = $inner)] &'a $value);

            #[derive(Deserialize)]
            struct Owned(#[serde(with = $inner)] $value);

            pub(crate) fn serialize<S: Serializer>(
                value: &Option<$value>,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                value.as_ref().map(Lent).serialize(serializer)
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
optional!(optional_indices, "list", Vec<usize>);
optional!(optional_flags, "list", Vec<bool>);
optional!(optional_floats, "floats", Vec<f64>);
