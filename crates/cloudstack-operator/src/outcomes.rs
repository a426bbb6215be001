//! Sorts CloudStack's failures by what should happen next.

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Object, Outcome, Pass};

use crate::cloudstack::Error;

/// Gives a failure of CloudStack its reason. Other errors pass through.
pub fn explain(error: anyhow::Error) -> Result<Outcome> {
    let message = format!("{error:#}");
    let Some(cause) = error.downcast_ref::<Error>() else { return Err(error) };
    Ok(match cause {
        Error::CksUnavailable(_) => Outcome::stalled("CKSUnavailable", message),
        Error::Tenant(_) => Outcome::stalled("TenantNotFound", message),
        Error::NotFound(_) => Outcome::stalled("NotFound", message),
        Error::Setup(_) | Error::NoReply { .. } | Error::Garbled { .. } => {
            Outcome::failed("CloudStackUnreachable", message)
        }
        // The keys of an account that we act as may have been replaced, and the next pass reads them again.
        Error::Refused { code: 401, .. } => {
            let message = format!("{message}; check the Secret's keys, the user's state and both clocks");
            Outcome::failed("Unauthorized", message).recheck_after(Duration::from_secs(5))
        }
        Error::Refused { code: 432 | 531, .. } => {
            Outcome::stalled("Forbidden", format!("{message}; check the account's role"))
        }
        Error::Refused { code: 430 | 431 | 532, .. } | Error::UnknownVm(_) => {
            Outcome::stalled("Refused", message)
        }
        Error::Refused { .. } => Outcome::failed("CloudStackError", message),
    })
}

/// Like [`explain`] for a clean-up, which ends when CKS is off: nothing could be done, perhaps for good.
pub fn conclude_cleanup<K: Object>(pass: &mut Pass<K>, answer: Result<Outcome>) -> Result<Outcome> {
    match answer {
        Err(error) if is_cks_unavailable(&error) => {
            let message = format!("{error:#}; whatever CKS holds about this object stays there");
            pass.warn("CleanupSkipped", &message);
            Ok(Outcome::ready("CleanupSkipped", message))
        }
        answer => answer.or_else(explain),
    }
}

pub fn is_cks_unavailable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::CksUnavailable(_)))
}
