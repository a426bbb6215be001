//! A condition as a value, so that pure code can decide it.

use reconcile_core::{Object, Outcome, Pass};

#[derive(Clone, Debug)]
pub struct Finding {
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn new(status: impl Into<Option<bool>>, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status: status.into(), reason, message: message.into() }
    }

    /// Sets the condition, and sends a warning event if it is false.
    pub fn report<K: Object>(&self, pass: &mut Pass<K>, kind: &'static str) {
        pass.set_condition(kind, self.status, self.reason, &self.message);
        if self.status == Some(false) {
            pass.warn(self.reason, &self.message);
        }
    }

    /// The stalled outcome of a finding that is false.
    pub fn stall(&self) -> Option<Outcome> {
        (self.status == Some(false)).then(|| Outcome::stalled(self.reason, &self.message))
    }
}
