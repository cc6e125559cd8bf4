//! Voters waiting at their cells, so that those of one cell can be worked on together.
//!
//! A load may have to wait for the address of every earlier store. So the places in the queues are
//! found in one loop and filled in another, and each loop reads a group before it writes any.

use crate::runtime::error::Result;
use crate::runtime::memory::Grow;

/// A queue is full with this many voters, whose powers fit in the first-level cache.
const BATCH: usize = 64;
/// Voters that join at once: one for each bit of a word.
pub(super) const STRETCH: usize = 64;
/// Room for a batch, and for the rest of the stretch that completes it.
pub(super) const CAPACITY: usize = BATCH + STRETCH;
/// Voters that are read together. More would not fit in the registers.
const GROUP: usize = 8;

#[derive(Default)]
pub(super) struct Queues {
    /// `[cell][place < CAPACITY]`
    voters: Vec<u32>,
    /// For each cell, the index in `voters` of its next free place.
    ends: Vec<u32>,
}

impl Queues {
    pub(super) fn reset(&mut self, cells: usize) -> Result<()> {
        self.voters.try_resize(self.voters.len().max(cells * CAPACITY))?;
        self.ends.refill((0..cells).map(|cell| (cell * CAPACITY) as u32))
    }

    /// Queues the voters from `first` on at their `cells`. Returns one bit for each that filled its
    /// queue, which must be emptied before any more join.
    #[inline(always)]
    pub(super) fn join(&mut self, cells: &[u64], first: usize) -> u64 {
        let mut places = [0; STRETCH];
        find_places(cells, &mut self.ends, &mut places);
        fill_places(&places[..cells.len()], first as u32, &mut self.voters);
        let fills = |place: u32| u64::from(place as usize % CAPACITY == BATCH - 1);
        places.iter().enumerate().fold(0, |full, (voter, &place)| full | fills(place) << voter)
    }

    /// Empties a cell's queue.
    pub(super) fn take(&mut self, cell: usize) -> &[u32] {
        let start = cell * CAPACITY;
        &self.voters[start..std::mem::replace(&mut self.ends[cell], start as u32) as usize]
    }

    pub(super) fn is_empty(&self, cell: usize) -> bool {
        self.ends[cell] as usize == cell * CAPACITY
    }
}

// These two are kept apart from their caller, whose variables would crowd the registers.

#[inline(never)]
fn find_places(cells: &[u64], ends: &mut [u32], places: &mut [u32; STRETCH]) {
    let mut take = |cell: u64| {
        ends[cell as usize] += 1;
        ends[cell as usize] - 1
    };
    let (groups, rest) = cells.as_chunks::<GROUP>();
    for (&cells, places) in groups.iter().zip(places.as_chunks_mut::<GROUP>().0) {
        for index in 0..GROUP {
            places[index] = take(cells[index]);
        }
    }
    for (&cell, place) in rest.iter().zip(&mut places[groups.len() * GROUP..]) {
        *place = take(cell);
    }
}

#[inline(never)]
fn fill_places(places: &[u32], mut voter: u32, voters: &mut [u32]) {
    let mut put = |place: u32| {
        voters[place as usize] = voter;
        voter += 1;
    };
    let (groups, rest) = places.as_chunks::<GROUP>();
    groups.iter().for_each(|&group| group.into_iter().for_each(&mut put));
    rest.iter().copied().for_each(put);
}
