//! Signed calls and paged lists.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use reconcile_core::http;
use reqwest::{Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;

use super::clock::CLOCK_TRUSTED_FOR;
use super::reply::Reply;
use super::{Error, signature};
use crate::recent::Recent;

/// How long after it was signed the server accepts a request. Its clock may be ahead of ours by nearly as much.
pub const REQUEST_LIFETIME: Duration = Duration::from_secs(600);

/// A server, and the user to call it as.
pub struct Endpoint {
    pub url: Url,
    pub keys: Keys,
    pub trust: http::Trust,
}

pub struct Keys {
    pub api: SecretString,
    pub secret: SecretString,
}

#[derive(Clone, PartialEq)]
pub(super) struct Account {
    pub name: String,
    pub domain_id: String,
}

/// Calls one server as one user, perhaps within a project.
pub struct Client {
    http: http::Client,
    url: Url,
    pub(super) keys: Keys,
    pub(super) project_id: Option<String>,
    /// The account that it acts as, once that has been needed.
    pub(super) account: OnceLock<Account>,
    /// A digest of the endpoint and the tenant. Clients that share it see the same things.
    pub scope: String,
    /// How far ahead of our clock a request must expire for the server to accept it.
    pub(super) least_lifetime: Recent<Duration>,
    refused: AtomicBool,
}

/// Names and values. Those with an empty value are not sent.
pub(super) type Params<'a> = [(&'a str, &'a str)];

impl Client {
    pub(super) fn new(http: http::Client, url: Url, keys: Keys, scope: String) -> Self {
        Self {
            http,
            url,
            keys,
            project_id: None,
            account: OnceLock::new(),
            scope,
            least_lifetime: Recent::new(CLOCK_TRUSTED_FOR),
            refused: AtomicBool::new(false),
        }
    }

    /// Whether the server has refused a call, which may mean that the keys or the project's ID are out of
    /// date.
    pub(super) fn was_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }

    pub(super) async fn call(&self, command: &'static str, params: &Params<'_>) -> Result<Reply, Error> {
        self.call_by(SystemTime::now() + REQUEST_LIFETIME, command, params).await
    }

    /// Sends a command once. It goes by POST, which newer servers can insist on and which keeps keys out of
    /// logs.
    pub(super) async fn call_by(
        &self,
        expiry: SystemTime,
        command: &'static str,
        params: &Params<'_>,
    ) -> Result<Reply, Error> {
        let expires = humantime::format_rfc3339_seconds(expiry).to_string().replace('Z', "+0000");
        let api_key = self.keys.api.expose_secret();
        let mut form: BTreeMap<_, _> =
            params.iter().copied().filter(|(_, value)| !value.is_empty()).collect();
        form.extend([
            ("command", command),
            ("apiKey", api_key),
            ("response", "json"),
            ("signatureVersion", "3"),
            ("expires", &expires),
        ]);
        let signature = signature::sign(&form, self.keys.secret.expose_secret());
        form.insert("signature", &signature);

        let request = self.http.request(Method::POST, self.url.clone()).form(&form);
        let sent = self.http.send(command, request).await;
        let reply = sent.map_err(|cause| Error::NoReply { command, cause: cause.to_string() })?;
        let mut reply = Reply::open(command, reply.status.as_u16(), &reply.body);
        if let Err(Error::Refused { code, text, .. }) = &mut reply {
            *text = text.replace(api_key, "<api-key>").replace(&signature, "<signature>");
            // A rate limit says nothing about the keys, and looking them up again would make it worse.
            self.refused.fetch_or(*code != 429, Ordering::Relaxed);
        }
        reply
    }

    /// Like [`list`](Self::list), within the project if there is one. An ID that the server never knew gives no row.
    pub(super) async fn list_own<T: DeserializeOwned>(
        &self,
        command: &'static str,
        item: &str,
        params: &Params<'_>,
    ) -> Result<Vec<T>, Error> {
        let project = [("projectid", self.project_id.as_deref().unwrap_or_default())];
        self.list_known(command, item, &[params, &project].concat()).await
    }

    /// Like [`list`](Self::list). An ID that the server never knew gives no row.
    pub(super) async fn list_known<T: DeserializeOwned>(
        &self,
        command: &'static str,
        item: &str,
        params: &Params<'_>,
    ) -> Result<Vec<T>, Error> {
        let id = params.iter().find(|(name, id)| *name == "id" && !id.is_empty());
        match self.list(command, item, params).await {
            Err(error) if id.is_some_and(|(_, id)| error.is_unknown(id)) => Ok(Vec::new()),
            rows => rows,
        }
    }

    /// Every row of a list. Unasked, the server sends as large a page as it allows, so the first page gives
    /// the size for the others.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        command: &'static str,
        item: &str,
        params: &Params<'_>,
    ) -> Result<Vec<T>, Error> {
        let first = self.call(command, params).await?;
        let (mut rows, total) = first.page(item)?;
        if rows.is_empty() && total > 0 {
            return Err(first.garbled());
        }
        let size = rows.len().to_string();
        let mut page = 1_u32;
        while rows.len() < total {
            page += 1;
            let number = page.to_string();
            let paged = [params, &[("page", &number), ("pagesize", &size)]].concat();
            let (more, _) = self.call(command, &paged).await?.page(item)?;
            if more.is_empty() {
                break;
            }
            rows.extend(more);
        }
        Ok(rows)
    }
}
