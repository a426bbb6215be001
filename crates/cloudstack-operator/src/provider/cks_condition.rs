//! The entry in CKS is only a record, so its troubles have a condition of their own and leave an object ready.

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Object, Outcome, Pass};

use crate::outcomes;

pub const NAME: &str = "CKSSynced";
/// How long an entry that was as it should be is taken to stay so.
pub const TRUSTED_FOR: Duration = Duration::from_secs(300);
pub const RETRY: Duration = Duration::from_secs(30);

/// Sets the condition, and returns the outcome that it shows. A failure of Kubernetes passes through.
pub fn set<K: Object>(pass: &mut Pass<K>, answer: Result<Outcome>) -> Result<Outcome> {
    let outcome = answer.or_else(|error| error.downcast::<Outcome>().or_else(outcomes::explain))?;
    pass.set_condition(NAME, outcome.is_ready(), outcome.reason(), outcome.to_string());
    Ok(outcome)
}
