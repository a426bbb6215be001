//! Turns Proxmox's errors into outcomes.

use std::time::Duration;

use anyhow::Result;
use reconcile_core::Outcome;

use crate::pve;

/// How soon to look again at something that someone else is working on.
pub const SOON: Duration = Duration::from_secs(2);

/// Gives an error from Proxmox the reason that tools can act on.
pub fn explain(result: Result<Outcome>) -> Result<Outcome> {
    result.or_else(|error| {
        let message = format!("{error:#}");
        Ok(match error.downcast_ref::<pve::Error>() {
            None => return Err(error),
            Some(cause) if cause.is_busy() => Outcome::waiting("GuestLocked", message).recheck_after(SOON),
            Some(cause) if cause.is_node_unreachable() => Outcome::failed("NodeOffline", message),
            Some(cause) if cause.has_status(403) => {
                Outcome::failed("Forbidden", format!("{message}; grant that privilege"))
            }
            Some(pve::Error::Unauthorized(_)) => Outcome::failed("Unauthorized", message),
            Some(pve::Error::NoReply(_)) => Outcome::failed("ProxmoxUnreachable", message),
            Some(_) => Outcome::failed("ProxmoxError", message),
        })
    })
}
