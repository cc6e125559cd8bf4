//! Running a job without the GIL, on a pool of its own, while watching for signals.
//!
//! A pool lives for one call: rayon's global pool would hang in a forked child.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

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
    let builder =
        || rayon::ThreadPoolBuilder::new().num_threads(thread_count().min(useful_threads));
    let outcome = py.detach(|| {
        builder()
            .build_scoped(rayon::ThreadBuilder::run, |pool| watch(pool, progress.as_ref(), job))
    });
    outcome.map_err(|error| PyMemoryError::new_err(format!("cannot start threads: {error}")))?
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
