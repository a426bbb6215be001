//! Moves to another node of the cluster when the one in use stops answering.

use std::sync::atomic::Ordering;

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Call, Client, Endpoint, Error, Result};

impl Client {
    /// The endpoint that calls go to now.
    pub fn endpoint_in_use(&self) -> &Endpoint {
        self.endpoint(self.in_use.load(Ordering::Relaxed))
    }

    /// Why each endpoint but the one in use cannot stand in for it.
    pub async fn check_spare_endpoints(&self) -> Vec<String> {
        let in_use = self.in_use.load(Ordering::Relaxed);
        let call = Call { name: "version", method: Method::GET, path: &["version"], params: &[] };
        let spares = (0..=self.access.fallbacks.len()).filter(|index| *index != in_use);
        let checks = spares.map(async |index| {
            let endpoint = self.endpoint(index);
            let check = async { self.send_to::<Value>(endpoint, &call, self.authorize().await?).await };
            check.await.err().map(|error| format!("{endpoint} cannot be used: {error}"))
        });
        futures::future::join_all(checks).await.into_iter().flatten().collect()
    }

    /// Tries each endpoint once. A write is never sent again, since it may have taken effect.
    pub(super) async fn send<T: DeserializeOwned>(&self, call: &Call<'_>, headers: HeaderMap) -> Result<T> {
        let count = 1 + self.access.fallbacks.len();
        let mut attempt = 1;
        loop {
            let index = self.in_use.load(Ordering::Relaxed);
            let exchange = async {
                self.admit(self.endpoint(index)).await?;
                let _slot = self.slots.acquire().await;
                self.send_to(self.endpoint(index), call, headers.clone()).await
            };
            let result = exchange.await;
            if !result.as_ref().is_err_and(|error| is_endpoints_fault(error, index)) {
                return result;
            }
            // Another call may have moved on already.
            let _ = self.in_use.compare_exchange(
                index,
                (index + 1) % count,
                Ordering::Relaxed,
                Ordering::Relaxed,
            );
            if call.method != Method::GET || attempt == count {
                return result;
            }
            attempt += 1;
        }
    }

    fn endpoint(&self, index: usize) -> &Endpoint {
        index
            .checked_sub(1)
            .and_then(|index| self.access.fallbacks.get(index))
            .unwrap_or(&self.access.endpoint)
    }
}

fn is_endpoints_fault(error: &Error, index: usize) -> bool {
    match error {
        Error::NoReply(_) | Error::Refused { status: 502..=504, .. } => true,
        // A mistyped fallback may be another server altogether.
        Error::Unauthorized(_) | Error::Unexpected(_) | Error::Refused { status: 404, .. } => index > 0,
        Error::Refused { .. } => false,
    }
}
