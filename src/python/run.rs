//! Running a job without the GIL, on a pool of its own, while watching for signals.
//!
//! A pool lives for one call: rayon's global pool would hang in a forked child.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

use crate::memory::probe;
use crate::{Control, Result};

/// Jobs shorter than this many nanoseconds are not worth starting threads for.
const WORK_PER_THREAD: f64 = 200_000.0;
const POLL: Duration = Duration::from_millis(100);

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

/// threadpoolctl lifts a limit by setting the count that it found.
#[pyfunction]
pub(super) fn set_thread_limit(threads: usize) {
    LIMIT.store(if threads == allowed_threads() { 0 } else { threads }, Relaxed);
}

/// A function that is told the finished share of a job now and then.
pub(super) type Progress = Option<Py<PyAny>>;

/// `nanoseconds` is a rough cost on one thread.
pub(super) fn run<T: Send>(
    py: Python,
    nanoseconds: f64,
    progress: Progress,
    job: impl FnOnce(&Control) -> Result<T> + Send,
) -> PyResult<T> {
    let useful_threads = (nanoseconds / WORK_PER_THREAD) as usize;
    if useful_threads < 2 {
        return Ok(py.detach(|| job(&Control::serial()))?);
    }
    let threads = affordable(thread_count().min(useful_threads))?;
    let outcome = py.detach(|| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_scoped(
            rayon::ThreadBuilder::run,
            |pool| {
                // Each thread takes what it needs in order to start before the job can use it up.
                pool.broadcast(|_| ());
                watch(pool, progress.as_ref(), job)
            },
        )
    });
    outcome.map_err(|error| PyMemoryError::new_err(format!("cannot start threads: {error}")))?
}

/// Under a cap on address space, glibc aborts if a new thread finds none for its stack and heap.
fn affordable(mut threads: usize) -> Result<usize> {
    const MEBIBYTE: usize = 1 << 20;
    while threads > 1 && probe(threads * 136 * MEBIBYTE).is_err() {
        threads /= 2;
    }
    // A lone thread can do without a heap of its own.
    probe(40 * MEBIBYTE).map(|()| threads)
}

/// Signals only reach the calling thread, so it waits here while the pool works.
fn watch<T: Send>(
    pool: &rayon::ThreadPool,
    progress: Option<&Py<PyAny>>,
    job: impl FnOnce(&Control) -> Result<T> + Send,
) -> PyResult<T> {
    let control = &Control::new();
    let (sender, receiver) = channel();
    pool.in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(job(control))));
        loop {
            match receiver.recv_timeout(POLL) {
                Ok(outcome) => return Ok(outcome?),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("a worker thread failed"));
                }
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| {
                    py.check_signals()?;
                    progress
                        .map_or(Ok(()), |report| report.call1(py, (control.progress(),)).map(drop))
                })
                .inspect_err(|_| control.cancel())?,
            }
        }
    })
}
