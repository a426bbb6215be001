//! Remembers clients, since finding out whom to act as takes up to six calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use reconcile_core::Reach;
use reconcile_core::http::{self, Trust};
use reqwest::Url;
use secrecy::ExposeSecret;

use super::{Client, Endpoint, Error, Tenant};

/// A digest of everything that a client was made from.
type Key = String;

pub struct Clients {
    lifetime: Duration,
    known: Mutex<HashMap<Key, (Instant, Arc<Client>)>>,
    /// Shared by all clients that trust it, because each would load the system's certificate authorities.
    system: OnceLock<http::Client>,
}

impl Clients {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, known: Mutex::default(), system: OnceLock::new() }
    }

    /// A client that acts for `tenant`.
    pub async fn get(&self, endpoint: Endpoint, tenant: Tenant) -> Result<Arc<Client>, Error> {
        let key = key(&endpoint, &tenant);
        if let Some((_, client)) = self.current().get(&key) {
            return Ok(client.clone());
        }
        ensure_allowed(&endpoint.url).await?;
        let client = Client::new(self.http(&endpoint.trust)?, endpoint.url, endpoint.keys, key.clone());
        let client = Arc::new(client.acting_for(&tenant).await?);
        self.current().insert(key, (Instant::now(), client.clone()));
        Ok(client)
    }

    fn current(&self) -> MutexGuard<'_, HashMap<Key, (Instant, Arc<Client>)>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, (made, client)| made.elapsed() < self.lifetime && !client.was_refused());
        known
    }

    fn http(&self, trust: &Trust) -> Result<http::Client, Error> {
        let make =
            || http::Client::new("cloudstack", trust).map_err(|error| Error::Setup(format!("{error:#}")));
        match (trust, self.system.get()) {
            (Trust::System, Some(shared)) => Ok(shared.clone()),
            (Trust::System, None) => make().map(|http| self.system.get_or_init(|| http).clone()),
            _ => make(),
        }
    }
}

async fn ensure_allowed(url: &Url) -> Result<(), Error> {
    if Reach::of(url).await == Reach::Node {
        return Err(Error::Setup(
            "api-url is link-local or a cloud's metadata service, which is never called".into(),
        ));
    }
    Ok(())
}

fn key(Endpoint { url, keys, trust }: &Endpoint, tenant: &Tenant) -> Key {
    let parts = (url.as_str(), keys.api.expose_secret(), keys.secret.expose_secret(), trust, tenant);
    reconcile_core::digest(format!("{parts:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_address_of_the_node_is_refused() {
        for (host, is_allowed) in [("192.0.2.1", true), ("169.254.0.1", false), ("[fe80::1]", false)] {
            let url = format!("http://{host}/client/api").parse().unwrap();
            assert_eq!(ensure_allowed(&url).await.is_ok(), is_allowed, "{host}");
        }
    }
}
