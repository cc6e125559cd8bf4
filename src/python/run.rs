//! Running a job without the GIL, while watching for signals.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::pool::with_pool;
use crate::{Control, Result};

/// Jobs shorter than this many nanoseconds are not worth waking a thread for.
const WORK_PER_THREAD: f64 = 100_000.0;
const POLL: Duration = Duration::from_millis(100);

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
    // A worker that waited for another pool would take up more work inside a user's function.
    if useful_threads < 2 || rayon::current_thread_index().is_some() {
        return Ok(py.detach(|| job(&Control::serial()))?);
    }
    with_pool(py, useful_threads, |pool| watch(pool, progress.as_ref(), job))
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
