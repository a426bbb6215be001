//! Keeps a leader from starting a write after its renew deadline.
//!
//! The clock is read at each write. A process that was frozen therefore stops even if a pass runs before the
//! election notices. A write that is already in flight cannot be called back.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::lock;

/// `None` without leader election.
static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);

pub(crate) fn allow_until(deadline: Instant) {
    *lock(&DEADLINE) = Some(deadline);
}

pub(crate) fn check() -> Result<()> {
    ensure!(
        lock(&DEADLINE).is_none_or(|deadline| Instant::now() < deadline),
        "this replica is no longer the leader"
    );
    Ok(())
}
