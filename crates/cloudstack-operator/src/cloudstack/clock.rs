//! Tells the time by the server's clock, which alone decides whether a request has expired.
//!
//! No command shows that clock, and a `Date` header may be a proxy's. But a harmless request that expires at
//! a chosen time is accepted or refused by it.

use std::time::{Duration, SystemTime};

use super::{Client, Error, REQUEST_LIFETIME};

/// The least time that a request is given to reach the server.
const TRANSIT: Duration = Duration::from_secs(5);

impl Client {
    /// An expiry that is only seconds away, or as much later as the server's clock is ahead.
    pub async fn early_expiry(&self) -> Result<SystemTime, Error> {
        let mut lead = TRANSIT;
        while lead < REQUEST_LIFETIME {
            let time = SystemTime::now() + lead;
            if !self.has_passed(time).await? {
                return Ok(time + TRANSIT);
            }
            lead *= 2;
        }
        Ok(SystemTime::now() + REQUEST_LIFETIME)
    }

    /// Wrong keys look the same as a time that has passed, but they also fail whatever is called next.
    pub async fn has_passed(&self, time: SystemTime) -> Result<bool, Error> {
        match self.call_by(time, "listCapabilities", &[]).await {
            Err(Error::Refused { code: 401, .. }) => Ok(true),
            reply => reply.map(|_| false),
        }
    }
}
