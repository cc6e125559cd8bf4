//! The threads that jobs run on. rayon's global pool would hang in a forked child.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;
use crate::runtime::memory::require_free;

/// threadpoolctl's limit; 0 for none.
static LIMIT: AtomicUsize = AtomicUsize::new(0);

/// loky, Dask and Ray cap their workers with `OMP_NUM_THREADS`.
fn allowed_threads() -> usize {
    let set =
        |name| std::env::var(name).ok()?.split(',').next()?.trim().parse::<NonZero<usize>>().ok();
    let cores = || std::thread::available_parallelism().ok();
    set("RAYON_NUM_THREADS")
        .or_else(|| set("OMP_NUM_THREADS"))
        .or_else(cores)
        .map_or(1, NonZero::get)
}

#[pyfunction]
pub(super) fn thread_count() -> usize {
    NonZero::new(LIMIT.load(Relaxed)).map_or_else(allowed_threads, NonZero::get)
}

/// threadpoolctl lifts a limit by setting the count that it found. Less than 1 lifts it too.
#[pyfunction]
pub(super) fn set_thread_limit(threads: isize) {
    let threads = threads.max(0).unsigned_abs();
    LIMIT.store(if threads == allowed_threads() { 0 } else { threads }, Relaxed);
}

/// The last job's pool and its process. Starting threads would cost short jobs half their time.
///
/// Only a holder of the GIL locks it, so a fork never finds it locked.
fn idle(_: Python) -> MutexGuard<'static, Option<(ThreadPool, u32)>> {
    static IDLE: Mutex<Option<(ThreadPool, u32)>> = Mutex::new(None);
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `work` a pool of its own, with at least `useful` threads if so many are allowed.
pub(super) fn with_pool<T: Send>(
    py: Python,
    useful: usize,
    work: impl FnOnce(&ThreadPool) -> PyResult<T> + Send,
) -> PyResult<T> {
    let (allowed, process) = (thread_count(), std::process::id());
    let sizes = useful.min(allowed)..=allowed;
    // A forked child has none of its parent's threads, so it cannot even stop them.
    std::mem::forget(idle(py).take_if(|(_, owner)| *owner != process));
    let kept = idle(py).take().filter(|(pool, _)| sizes.contains(&pool.current_num_threads()));
    let pool = kept.map_or_else(|| start(*sizes.start()), |(pool, _)| Ok(pool))?;
    let outcome = py.detach(|| work(&pool));
    *idle(py) = Some((pool, process));
    outcome
}

fn start(threads: usize) -> PyResult<ThreadPool> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(affordable(threads)?)
        .thread_name(|_| "mixcobra".into())
        .build();
    let pool =
        pool.map_err(|error| PyMemoryError::new_err(format!("cannot start threads: {error}")))?;
    // Each thread takes what it needs in order to start before a job can use it up.
    pool.broadcast(|_| ());
    Ok(pool)
}

/// Under a cap on address space, glibc aborts if a new thread finds none for its stack and heap.
fn affordable(mut threads: usize) -> Result<usize> {
    const MEBIBYTE: usize = 1 << 20;
    while threads > 1 && require_free(threads * 136 * MEBIBYTE).is_err() {
        threads /= 2;
    }
    // A lone thread can do without a heap of its own.
    require_free(40 * MEBIBYTE).map(|()| threads)
}
