//! Tells the time by the server's clock, which alone decides whether a request has expired.
//!
//! No command shows that clock, and a `Date` header may be a proxy's. But a harmless request that expires at
//! a chosen time is accepted or refused by it.

use std::time::{Duration, SystemTime};

use super::{Client, Error, REQUEST_LIFETIME};

/// The least time that a request is given to reach the server.
const TRANSIT: Duration = Duration::from_secs(5);
/// How long one look at the server's clock serves further requests. If the clock jumps meanwhile, they are refused.
pub(super) const CLOCK_TRUSTED_FOR: Duration = Duration::from_secs(1);

impl Client {
    /// An expiry that is only seconds away, or as much later as the server's clock is ahead.
    pub async fn early_expiry(&self) -> Result<SystemTime, Error> {
        let lifetime = self.least_lifetime.get_or_fetch("", self.find_least_lifetime()).await?;
        Ok(SystemTime::now() + lifetime)
    }

    async fn find_least_lifetime(&self) -> Result<Duration, Error> {
        let mut lead = TRANSIT;
        while lead < REQUEST_LIFETIME {
            if !self.has_passed(SystemTime::now() + lead).await? {
                return Ok(lead + TRANSIT);
            }
            lead *= 2;
        }
        Ok(REQUEST_LIFETIME)
    }

    /// Wrong keys look the same as a time that has passed, but they also fail whatever is called next.
    pub async fn has_passed(&self, time: SystemTime) -> Result<bool, Error> {
        match self.call_by(time, "listCapabilities", &[]).await {
            Err(Error::Refused { code: 401, .. }) => Ok(true),
            reply => reply.map(|_| false),
        }
    }
}
