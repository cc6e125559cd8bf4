//! Progress, cancellation, and the division of rows among threads.
//!
//! Blocks and the order in which they are added depend on the data alone, so results are
//! bit-identical for any number of threads.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fearless_simd::Level;

use crate::runtime::error::{Error, Result};
use crate::runtime::memory::TryVec;

/// Lets another thread watch or stop a long call.
///
/// Work runs on the current rayon pool: wrap the call in [`rayon::ThreadPool::install`] to use
/// your own.
///
/// ```
/// use mixcobra::{Control, Distance, Error, ndarray::array};
///
/// let control = Control::new();
/// control.cancel();
/// let rows = array![[0.0], [1.0]];
/// let outcome = Distance::Euclidean.matrix(rows.view(), rows.view(), &control);
/// assert!(matches!(outcome, Err(Error::Cancelled)));
/// ```
#[derive(Debug)]
pub struct Control {
    pub(crate) level: Level,
    serial: bool,
    executor: Option<Box<dyn Executor>>,
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

/// A program that supplies a thread pool, and keeps the calling thread for signals and callbacks.
pub(crate) trait Executor: std::fmt::Debug + Send + Sync {
    /// Runs `job` on a rayon pool, and [`Executor::poll`]s until it ends.
    fn run(&self, control: &Control, job: &mut (dyn FnMut() + Send)) -> Result<()>;
    /// Is told the finished share of the current pass. An error ends the call.
    fn poll(&self, share: f64) -> Result<()>;
    /// Is told what the coming passes are for.
    fn announce(&self, work: std::fmt::Arguments);
}

impl Default for Control {
    fn default() -> Self {
        Self::new()
    }
}

impl Control {
    /// Uses the current rayon pool and the widest vectors of this processor.
    pub fn new() -> Self {
        Self {
            level: Level::new(),
            serial: false,
            executor: None,
            cancelled: AtomicBool::new(false),
            done: AtomicUsize::new(0),
            total: AtomicUsize::new(0),
        }
    }

    /// Stays on the calling thread and never touches a rayon pool.
    pub fn serial() -> Self {
        Self { serial: true, ..Self::new() }
    }

    #[cfg(feature = "python")]
    pub(crate) fn with_executor(executor: impl Executor + 'static, serial: bool) -> Self {
        Self { serial, executor: Some(Box::new(executor)), ..Self::new() }
    }

    /// One control for each instruction set that this processor has, for tests and benchmarks.
    #[doc(hidden)]
    pub fn for_each_instruction_set() -> Vec<(&'static str, Self)> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            ("avx512", best.as_avx512().map(Level::Avx512)),
            ("avx2", best.as_avx2().map(Level::Avx2)),
            ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
            ("sse2", best.as_sse2().map(Level::Sse2)),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [("native", Some(best))];
        levels
            .into_iter()
            .filter_map(|(name, level)| Some((name, Self { level: level?, ..Self::new() })))
            .collect()
    }

    /// Makes the running call, and any later one, return [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// The finished share of the current pass over the rows, from 0 to 1.
    ///
    /// A search that goes on past its first grid starts again from 0.
    pub fn progress(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64).min(1.0)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Like [`Control::check`], for a loop that stays on the calling thread.
    pub(crate) fn poll(&self, share: f64) -> Result<()> {
        self.check()?;
        self.executor.as_ref().map_or(Ok(()), |executor| executor.poll(share))
    }

    pub(crate) fn announce(&self, work: std::fmt::Arguments) {
        self.executor.iter().for_each(|executor| executor.announce(work));
    }

    /// Moves `work` to the executor's threads, unless it is there already.
    pub(crate) fn install<T: Send>(&self, mut work: impl FnMut() -> Result<T> + Send) -> Result<T> {
        match &self.executor {
            Some(executor) if !self.serial && rayon::current_thread_index().is_none() => {
                let mut outcome = Err(Error::Cancelled);
                executor.run(self, &mut || outcome = work())?;
                outcome
            }
            _ => work(),
        }
    }

    pub(crate) fn begin(&self, rows: usize) {
        self.done.store(0, Relaxed);
        self.total.store(rows, Relaxed);
    }

    /// Adds up the equally long vectors that `work` returns for blocks of `rows`.
    pub(crate) fn sum(
        &self,
        rows: Range<usize>,
        work: impl Fn(Range<usize>) -> Result<Vec<f64>> + Sync,
    ) -> Result<Vec<f64>> {
        let job = |rows, _: &mut [f64]| work(rows);
        self.install(|| self.divide(rows.clone(), block_size(rows.len()), &mut [], &job))
    }

    /// Hands `work` each block of `rows` with its equal share of `out`.
    pub(crate) fn fill(
        &self,
        rows: usize,
        out: &mut [f64],
        work: impl Fn(Range<usize>, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.fill_blocks(rows, block_size(rows), out, work)
    }

    /// The same with `block` rows in each.
    pub(crate) fn fill_blocks(
        &self,
        rows: usize,
        block: usize,
        out: &mut [f64],
        work: impl Fn(Range<usize>, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.begin(rows);
        if rows > 0 {
            let job = |rows, out: &mut [f64]| work(rows, out).map(|()| Vec::new());
            self.install(|| self.divide(0..rows, block, out, &job))?;
        }
        Ok(())
    }

    /// Runs `count` independent jobs, and returns their results in order.
    pub(crate) fn map<T: Send>(
        &self,
        count: usize,
        job: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let slots = (0..count).map(|_| Mutex::new(None)).try_vec()?;
        let run = |jobs: Range<usize>, _: &mut [f64]| {
            for index in jobs {
                let outcome = job(index)?;
                *slots[index].lock().unwrap_or_else(PoisonError::into_inner) = Some(outcome);
            }
            Ok(Vec::new())
        };
        self.install(|| self.divide(0..count, 1, &mut [], &run))?;
        slots
            .into_iter()
            .filter_map(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner))
            .try_vec()
    }

    /// Halves `rows` down to blocks, and adds up their results pairwise.
    fn divide(
        &self,
        rows: Range<usize>,
        block: usize,
        out: &mut [f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        self.check()?;
        if rows.len() <= block {
            let outcome = job(rows.clone(), out);
            self.done.fetch_add(rows.len(), Relaxed);
            return outcome;
        }
        let half = rows.len().div_ceil(block) / 2 * block;
        let (front, back) = out.split_at_mut(out.len() / rows.len() * half);
        let mut first = || self.divide(rows.start..rows.start + half, block, front, job);
        let mut second = || self.divide(rows.start + half..rows.end, block, back, job);
        let (first, second) =
            if self.serial { (Ok(first()?), second()) } else { rayon::join(first, second) };
        let mut total = first?;
        total.iter_mut().zip(second?).for_each(|(sum, term)| *sum += term);
        Ok(total)
    }
}

type Job<'a> = dyn Fn(Range<usize>, &mut [f64]) -> Result<Vec<f64>> + Sync + 'a;

const MIN_BLOCK: usize = 4;
pub(crate) const MAX_BLOCK: usize = 32;

fn block_size(rows: usize) -> usize {
    (rows / 64).next_multiple_of(MIN_BLOCK).clamp(MIN_BLOCK, MAX_BLOCK)
}

/// Scratch memory that blocks borrow in turn, so that each thread allocates it once.
#[derive(Default)]
pub(crate) struct ScratchPool<T>(Mutex<Vec<T>>);

impl<T: Default> ScratchPool<T> {
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let unused = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut scratch = unused().pop().unwrap_or_default();
        let outcome = work(&mut scratch);
        unused().push(scratch);
        outcome
    }
}
