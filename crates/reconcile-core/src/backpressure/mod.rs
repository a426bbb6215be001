//! Lets the clients tell the scheduler that a server cannot keep up.
//!
//! An error passes through an operator's own types, and arrives as text. So the clients leave their notes beside it,
//! in a value that belongs to the running task.

pub(crate) mod silence;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::{HeaderMap, header};

use self::silence::Responsiveness;
use crate::lock;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

tokio::task_local! {
    static CURRENT: Arc<Backpressure>;
}

/// What the servers have made of one pass, or of one attempt to watch.
#[derive(Default)]
pub(crate) struct Backpressure {
    wait: Mutex<Option<Duration>>,
    /// The outside system that it turned to last.
    server: Mutex<Option<Arc<Responsiveness>>>,
    /// When that one last let a call through.
    admitted: Mutex<Option<Instant>>,
}

impl Backpressure {
    /// Runs `work`, and collects the notes of the calls that it makes.
    pub async fn collect<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    /// How long to stay away, if a call was turned down for now.
    pub fn requested_wait(&self) -> Option<Duration> {
        *lock(&self.wait)
    }

    pub fn awaits_silent_server(&self) -> bool {
        lock(&self.server).as_ref().is_some_and(|server| server.is_silent(Instant::now()))
    }
}

/// Notes that a call was turned down, and may be made again after `wait`.
pub(crate) fn request_wait(wait: Duration) {
    let _ = CURRENT.try_with(|current| {
        let mut longest = lock(&current.wait);
        *longest = (*longest).max(Some(wait.min(LONGEST_WAIT)));
    });
}

/// Notes that the task is about to call `server`. Returns whether that has just admitted it.
pub(crate) fn turn_to(server: &Arc<Responsiveness>) -> bool {
    let is_admitted = CURRENT.try_with(|current| {
        let previous = lock(&current.server).replace(server.clone());
        let admitted = lock(&current.admitted).take();
        previous.is_some_and(|previous| Arc::ptr_eq(&previous, server))
            && admitted.is_some_and(|since| since.elapsed() < Duration::from_secs(1))
    });
    is_admitted.unwrap_or(false)
}

/// Notes that the task's next call has been admitted ahead of time.
pub(crate) fn note_admission() {
    let _ = CURRENT.try_with(|current| *lock(&current.admitted) = Some(Instant::now()));
}

/// The seconds in a reply's `Retry-After`.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}
