//! A filter's covariance. Nearly all of a stream's time goes to the two passes over it.

use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::zeros;
use crate::runtime::simd::*;
use crate::runtime::stored;

/// Keeps entries that fade out of the subnormal numbers, on which processors are slow.
const RESIDUE: f64 = 1e-100;

type Lanes = [f64; LANES];

/// The lower triangle of a symmetric matrix, in square tiles of [`LANES`] rows, band after band.
/// Tiles on the diagonal are whole. Vectors that meet it are padded to [`Symmetric::width`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Symmetric {
    bands: usize,
    #[serde(with = "stored::floats")]
    entries: Vec<f64>,
}

fn tiles(bands: usize) -> usize {
    bands * (bands + 1) / 2
}

impl Symmetric {
    pub(super) fn zeros(size: usize) -> Result<Self> {
        let bands = size.div_ceil(LANES);
        Ok(Self { bands, entries: zeros(tiles(bands) * LANES * LANES)? })
    }

    pub(super) fn width(&self) -> usize {
        self.bands * LANES
    }

    pub(super) fn add_to_diagonal(&mut self, index: usize, value: f64) {
        let tile = tiles(index / LANES + 1) - 1;
        self.entries[tile * LANES * LANES + index % LANES * (LANES + 1)] += value;
    }

    pub(super) fn times(&self, level: Level, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.width()];
        let all: &[[Lanes; LANES]] = self.entries.as_chunks().0.as_chunks().0;
        dispatch!(level, simd => for band in 0..self.bands {
            let entries = &vector[band * LANES..][..LANES];
            let mut across = [splat(simd, 0.0); LANES];
            for column in 0..=band {
                let (tile, other) = (&all[tiles(band) + column], load(simd, vector, column * LANES));
                let mut down = load(simd, &product, column * LANES);
                for row in 0..LANES {
                    let line = load(simd, &tile[row], 0);
                    down = line.mul_add(entries[row], down);
                    if column < band {
                        across[row] = line.mul_add(other, across[row]);
                    }
                }
                store(down, &mut product, column * LANES);
            }
            for row in 0..LANES {
                product[band * LANES + row] += across[row].reduce_sum();
            }
        });
        product
    }

    /// Replaces each entry `(i, j)` by `entry kept[i] kept[j] - gains[i] gains[j]`.
    pub(super) fn fade_and_subtract(&mut self, level: Level, kept: &[f64], gains: &[f64]) {
        let all: &mut [[Lanes; LANES]] = self.entries.as_chunks_mut().0.as_chunks_mut().0;
        dispatch!(level, simd => for band in 0..self.bands {
            let (own_kept, own_gains) = (&kept[band * LANES..][..LANES], &gains[band * LANES..][..LANES]);
            for column in 0..=band {
                let tile = &mut all[tiles(band) + column];
                let (kept, gains) = (load(simd, kept, column * LANES), load(simd, gains, column * LANES));
                for row in 0..LANES {
                    let learned = gains.mul_add(-own_gains[row], RESIDUE);
                    let entries = load(simd, &tile[row], 0).mul_add(kept * own_kept[row], learned);
                    entries.store_slice(&mut tile[row]);
                }
            }
        });
    }

    pub(super) fn check(&self, size: usize) -> Result<()> {
        require_size("bands of a covariance", size.div_ceil(LANES), self.bands)?;
        require_size("a covariance", tiles(self.bands) * LANES * LANES, self.entries.len())?;
        require_moderate(&self.entries, "a covariance")
    }
}
