//! A client for the Proxmox VE HTTP API.

mod backups;
mod certificates;
mod config;
mod endpoint;
mod error;
mod failover;
mod guests;
mod ha;
mod inside;
mod loose;
mod names;
mod nodes;
mod permissions;
mod power;
mod property;
mod snapshots;
mod storage;
mod tasks;

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use reconcile_core::http::{self, Trust};
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};

pub use self::backups::{Backup, backed_up_vmid};
pub use self::config::{Config, format_env, is_disk, is_drive, is_numbered, parse_env};
pub use self::endpoint::Endpoint;
pub use self::error::{Error, Result};
pub use self::guests::{Guest, GuestKind, Listed, Location, Shutdown, Vmid, option_names};
pub use self::ha::{HaChange, HaConfig, HaEdit, HaList, resource_id};
pub use self::nodes::{Node, Storage};
pub use self::permissions::Permissions;
pub use self::power::Power;
pub use self::property::{GIB, Properties};
pub use self::snapshots::Snapshot;
pub use self::tasks::{TaskState, Upid};

/// A ticket lasts two hours.
const RENEW_TICKET_AFTER: Duration = Duration::from_secs(3600);
/// A refused login is not tried again by every object that shares it, which could get the user locked out.
const REMEMBER_REFUSAL_FOR: Duration = Duration::from_secs(10);
/// The proxy has three workers.
const MOST_CALLS_AT_ONCE: usize = 3;

/// The parameters of a call.
pub type Params = Vec<(String, String)>;

pub enum Credentials {
    Password { user: String, password: SecretString },
    Token { id: String, secret: SecretString },
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Password { user: a, password: x }, Self::Password { user: b, password: y })
            | (Self::Token { id: a, secret: x }, Self::Token { id: b, secret: y }) => {
                a == b && x.expose_secret() == y.expose_secret()
            }
            _ => false,
        }
    }
}

/// All that a client is made from.
#[derive(PartialEq)]
pub struct Access {
    pub endpoint: Endpoint,
    /// Other nodes of the same cluster.
    pub fallbacks: Vec<Endpoint>,
    pub credentials: Credentials,
    pub trust: Trust,
}

pub struct Client {
    access: Access,
    http: http::Client,
    /// The last login's headers or its refusal, and when it was.
    login: Mutex<Option<(Result<HeaderMap>, Instant)>>,
    slots: Semaphore,
    /// Which endpoint calls go to: 0 for the first, and from 1 on a fallback.
    in_use: AtomicUsize,
    guest_names: std::sync::Mutex<names::GuestNames>,
}

/// One request. The name labels it in metrics and traces.
struct Call<'a> {
    name: &'static str,
    method: Method,
    path: &'a [&'a str],
    params: &'a [(String, String)],
}

impl Client {
    pub fn new(access: Access) -> anyhow::Result<Self> {
        let http = http::Client::new("proxmox", &access.trust)?;
        Ok(Self {
            access,
            http,
            login: Mutex::default(),
            slots: Semaphore::new(MOST_CALLS_AT_ONCE),
            in_use: AtomicUsize::new(0),
            guest_names: Default::default(),
        })
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Some options need this very login; its tokens do not count.
    pub fn is_root_login(&self) -> bool {
        matches!(&self.access.credentials, Credentials::Password { user, .. } if user == "root@pam")
    }

    /// Works for any valid login, whatever its privileges.
    pub async fn version(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }
        Ok(self.get::<Version>("version", &["version"], &[]).await?.version)
    }

    pub async fn is_at_least(&self, major: u32, minor: u32) -> Result<bool> {
        let version = self.version().await?;
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        Ok((numbers.next(), numbers.next()) >= (Some(major), Some(minor)))
    }

    async fn get<T: DeserializeOwned>(
        &self,
        name: &'static str,
        path: &[&str],
        params: &[(String, String)],
    ) -> Result<T> {
        self.call(Call { name, method: Method::GET, path, params }).await
    }

    async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        let headers = self.authorize().await?;
        match self.send(&call, headers.clone()).await {
            // A ticket can end early. The refused request did nothing, so even a write may be sent again.
            Err(error) if error.is_unauthorized() && headers.contains_key(COOKIE) => {
                self.login
                    .lock()
                    .await
                    .take_if(|(login, _)| login.as_ref().is_ok_and(|used| *used == headers));
                self.send(&call, self.authorize().await?).await
            }
            result => result,
        }
    }

    async fn send_to<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        call: &Call<'_>,
        headers: HeaderMap,
    ) -> Result<T> {
        let request = self.http.request(call.method.clone(), endpoint.url(call.path)).headers(headers);
        let request = match call.method {
            Method::GET | Method::DELETE => request.query(call.params),
            _ => request.form(call.params),
        };
        self.exchange(endpoint, call.name, request).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        name: &str,
        request: RequestBuilder,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            // Naming a deserializer makes the key required even where its value may be null.
            #[serde(deserialize_with = "T::deserialize", bound = "T: Deserialize<'de>")]
            data: T,
        }
        let reply = self.http.send(name, request).await.map_err(|error| Error::no_reply(endpoint, &error))?;
        // Whatever answers at the address is quoted in status only if it may be Proxmox, or a proxy in front of it.
        if reply.status != StatusCode::OK {
            let text = match reply.status.is_server_error() {
                true => reply.excerpt(),
                false => reply.status.canonical_reason().unwrap_or_default().to_owned(),
            };
            return Err(Error::refused(reply.status.as_u16(), reply.reason.as_deref(), &reply.body, &text));
        }
        match serde_json::from_slice::<Envelope<T>>(&reply.body) {
            Ok(envelope) => Ok(envelope.data),
            Err(_) if reply.body.trim_ascii_start().starts_with(b"{") => {
                Err(Error::unexpected(endpoint, "other JSON"))
            }
            Err(_) => Err(Error::unexpected(endpoint, "a page that is not JSON")),
        }
    }

    /// Comes before any queue, so that calls to a server that hangs do not pile up in it.
    async fn admit(&self, endpoint: &Endpoint) -> Result<()> {
        self.http.admit(&endpoint.url(&[])).await.map_err(|error| Error::no_reply(endpoint, &error))
    }

    async fn authorize(&self) -> Result<HeaderMap> {
        let (user, password) = match &self.access.credentials {
            Credentials::Token { id, secret } => {
                return secret_headers([(
                    AUTHORIZATION,
                    format!("PVEAPIToken={id}={}", secret.expose_secret()),
                )]);
            }
            Credentials::Password { user, password } => (user, password),
        };
        self.admit(&self.access.endpoint).await?;
        let mut login = self.login.lock().await;
        if let Some((result, since)) = &*login
            && since.elapsed() < if result.is_ok() { RENEW_TICKET_AFTER } else { REMEMBER_REFUSAL_FOR }
        {
            return result.clone();
        }
        let result = self.log_in(user, password).await;
        let conclusive = result.as_ref().err().is_none_or(Error::is_unauthorized);
        *login = conclusive.then(|| (result.clone(), Instant::now()));
        result
    }

    async fn log_in(&self, user: &str, password: &SecretString) -> Result<HeaderMap> {
        #[derive(Deserialize)]
        struct Ticket {
            ticket: String,
            #[serde(default, rename = "CSRFPreventionToken")]
            csrf_token: String,
            #[serde(default, rename = "NeedTFA", deserialize_with = "loose::flag")]
            needs_second_factor: bool,
        }
        let params = [param("username", user), param("password", password.expose_secret())];
        let call = Call { name: "login", method: Method::POST, path: &["access", "ticket"], params: &params };
        let ticket: Ticket = self.send(&call, HeaderMap::new()).await?;
        if ticket.needs_second_factor {
            return Err(Error::Unauthorized(format!(
                "{user} needs a second factor to log in; use an API token"
            )));
        }
        secret_headers([
            (COOKIE, format!("PVEAuthCookie={}", ticket.ticket)),
            (HeaderName::from_static("csrfpreventiontoken"), ticket.csrf_token),
        ])
    }
}

pub fn param(name: impl Into<String>, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

fn secret_headers<const N: usize>(headers: [(HeaderName, String); N]) -> Result<HeaderMap> {
    let checked = headers.into_iter().map(|(name, text)| {
        let unsendable =
            |_| Error::Unauthorized("the credentials hold a line break or a control character".to_owned());
        let mut value = HeaderValue::try_from(text).map_err(unsendable)?;
        value.set_sensitive(true);
        Ok((name, value))
    });
    checked.collect()
}
