//! Everything one simulator knows, behind one lock.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::api::jobs::{self, Job};
use crate::error::ApiError;
use crate::log::Request;
use crate::seed;
use crate::world::World;

/// The state of the Kubernetes Service plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    /// It works.
    On,
    /// It was switched off while the server ran: its commands answer 530, or their jobs fail.
    SwitchedOff,
    /// It was off when the server started: its commands are unknown, and so answer 401.
    OffSinceStart,
}

/// A way for the whole API to be down. No command runs during an outage, but requests are still logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Each connection is closed once its request has been read.
    DropConnections,
    /// Each request is read and never answered, not even after the outage.
    Hang,
    /// Each request gets an HTML page with this status, as from a proxy or a login portal.
    Html(u16),
}

pub(crate) struct State {
    pub world: World,
    pub settings: Settings,
    pub faults: Faults,
    pub jobs: Vec<Job>,
    pub log: Vec<Request>,
    pub print_requests: bool,
}

pub(crate) struct Settings {
    pub version: String,
    pub plugin: Plugin,
    pub max_page_size: usize,
    pub job_duration: Duration,
    pub vm_limit: usize,
    /// Seconds by which the clock that judges expiries is ahead.
    pub clock_offset: i64,
    /// Pairs of an account's ID and a command that its role lacks.
    pub denied: Vec<(String, String)>,
}

impl Settings {
    /// `ExternalManaged` clusters and their membership commands came with 4.19.
    pub fn has_external_clusters(&self) -> bool {
        self.is_at_least([4, 19])
    }

    pub fn is_at_least(&self, release: [u32; 2]) -> bool {
        self.version.split('.').map_while(|part| part.parse::<u32>().ok()).ge(release)
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    pub outage: Option<Outage>,
    pub jobs_held: bool,
    pub calls: Queue<ApiError>,
    pub jobs: Queue<ApiError>,
    pub lost_replies: Queue<()>,
}

/// Faults that each wait for one call of a command.
pub(crate) struct Queue<T>(Vec<(String, T)>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, command: &str, fault: T) {
        self.0.push((command.into(), fault));
    }

    pub fn take(&mut self, command: &str) -> Option<T> {
        let position = self.0.iter().position(|(waiting_for, _)| waiting_for == command)?;
        Some(self.0.remove(position).1)
    }
}

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn new(print_requests: bool) -> Self {
        let settings = Settings {
            version: "4.22.1.0".into(),
            plugin: Plugin::On,
            max_page_size: 500,
            job_duration: Duration::from_millis(100),
            vm_limit: usize::MAX,
            clock_offset: 0,
            denied: Vec::new(),
        };
        Self(Arc::new(Mutex::new(State {
            world: seed::world(),
            settings,
            faults: Faults::default(),
            jobs: Vec::new(),
            log: Vec::new(),
            print_requests,
        })))
    }

    /// Jobs have no timers. Those that are due finish here, before anyone can look.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        // A test that panics over a wrong ID leaves the state whole.
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs::finish_due(&mut state);
        state
    }
}
