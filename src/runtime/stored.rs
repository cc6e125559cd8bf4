//! Lists and matrices in a model file, decoded without trusting the file or the allocator.
//!
//! serde's own `Vec` aborts when memory runs out. Every stored `Vec` and `Array2` therefore names
//! one of these modules, as in `#[serde(with = "stored::floats")]`.

use std::cell::Cell;
use std::marker::PhantomData;

use ndarray::Array2;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::error::Error;
use super::memory::{Grow, TryVec, granted};

thread_local! {
    /// postcard drops the cause of a custom error, so it waits here.
    static CAUSE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Why this thread's last encoding or decoding failed, if memory was the reason.
pub(crate) fn take_cause() -> Option<Error> {
    CAUSE.take()
}

fn remember(cause: Error) -> &'static str {
    CAUSE.set(Some(cause));
    "out of memory"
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
