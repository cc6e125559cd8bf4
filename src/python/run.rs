//! Running a job without the GIL, while watching for signals.
//!
//! The job stays on the calling thread, so users' Python code runs where it was called from. Each
//! parallel pass moves to a pool, and the calling thread then watches it.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;

use super::convert::raised;
use super::pool::with_pool;
use crate::runtime::control::Executor;
use crate::{Control, Result};

/// Jobs shorter than this many nanoseconds are not worth waking a thread for.
const WORK_PER_THREAD: f64 = 100_000.0;
/// Quick enough for Ctrl-C to feel immediate, and rare enough to cost nothing.
const POLL: Duration = Duration::from_millis(100);

/// `report(share, work)`, which is told now and then how far a pass is, and what it is for.
pub(super) type Progress = Option<Py<PyAny>>;

#[derive(Debug)]
struct Interpreter {
    useful_threads: usize,
    progress: Progress,
    work: Mutex<String>,
}

/// `nanoseconds` is a rough cost on one thread.
pub(super) fn run<T: Send>(
    py: Python,
    nanoseconds: f64,
    progress: Progress,
    job: impl FnOnce(&Control) -> Result<T> + Send,
) -> PyResult<T> {
    let useful_threads = (nanoseconds / WORK_PER_THREAD) as usize;
    // A worker that waited for another pool would take up more work inside a user's function.
    let serial = useful_threads < 2 || rayon::current_thread_index().is_some();
    let executor = Interpreter { useful_threads, progress, work: Mutex::default() };
    Ok(py.detach(|| job(&Control::with_executor(executor, serial)))?)
}

impl Executor for Interpreter {
    fn run(&self, control: &Control, job: &mut (dyn FnMut() + Send)) -> Result<()> {
        let watch = |pool: &rayon::ThreadPool| {
            // Dropping the sender says that the job has ended, even by a panic.
            let (running, ended) = channel::<()>();
            pool.in_place_scope(|scope| {
                scope.spawn(move |_| {
                    job();
                    drop(running);
                });
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    self.poll(control.progress()).inspect_err(|_| control.cancel())?;
                }
                Ok(())
            })
        };
        Python::attach(|py| with_pool(py, self.useful_threads, watch)).map_err(raised)
    }

    fn poll(&self, share: f64) -> Result<()> {
        let work = self.work.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Python::attach(|py| {
            py.check_signals()?;
            self.progress.iter().try_for_each(|report| report.call1(py, (share, &work)).map(drop))
        })
        .map_err(raised)
    }

    fn announce(&self, work: std::fmt::Arguments) {
        *self.work.lock().unwrap_or_else(PoisonError::into_inner) = work.to_string();
    }
}
