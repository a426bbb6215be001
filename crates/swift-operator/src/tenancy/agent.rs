//! Requests to a namespace's account, through the agent in a proxy pod.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reconcile_core::Outcome;
use reconcile_core::http::{Client, Trust};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode};

use super::access::account;
use crate::pod;

/// The name of the container.
pub const AGENT: &str = "proxy-agent";
pub const AGENT_PORT: i32 = 6204;
/// The agent passes on no more.
const LARGEST_BODY: usize = 1 << 20;

#[derive(Clone)]
pub struct Agents(Client);

/// One pod, one account and one token.
pub struct Session {
    client: Client,
    pub pod: String,
    account_url: String,
    token: String,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Agents {
    pub fn new() -> Result<Self> {
        // The calls are plain HTTP, so no authorities need be loaded.
        Client::new("swift-proxy", &Trust::Anything).map(Self)
    }

    pub fn session(&self, pod: &Pod, namespace: &str, token: String) -> Result<Session, Outcome> {
        let has_agent = pod.spec.as_ref().is_some_and(|spec| pod::container(spec, AGENT).is_some());
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
        let Some(ip) = ip.filter(|_| has_agent) else {
            let message = format!("Waiting for the store to replace its proxy pod {}", pod.name_any());
            return Err(Outcome::waiting("WaitingForProxies", message));
        };
        let address = SocketAddr::new(ip, AGENT_PORT as u16);
        let account_url = format!("http://{address}/v1/AUTH_{}", account(namespace));
        Ok(Session { client: self.0.clone(), pod: pod.name_any(), account_url, token })
    }
}

impl Session {
    /// `path` is a container, `<container>/<object>`, or empty for the account.
    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        // Slashes are encoded too, or a name with `..` in it would be resolved into another object's.
        let url = format!("{}/{}", self.account_url, utf8_percent_encode(path, NON_ALPHANUMERIC));
        let url = url.parse().context("A name gives no URL")?;
        Ok(self.client.request(method, url).header("X-Auth-Token", &self.token))
    }

    /// A page of some other server on the way, such as an HTTP proxy's, must not pass for a success or an absence.
    pub async fn send(&self, operation: &str, request: RequestBuilder) -> Result<Answer, Outcome> {
        let mut reply =
            self.client.download(operation, request).await.map_err(|error| self.unanswered(error))?;
        if !reply.headers().contains_key("x-trans-id") {
            return Err(self.unanswered(format!("the reply {} is not Swift's", reply.status())));
        }
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|error| self.unanswered(error))? {
            body.extend(chunk);
            if body.len() > LARGEST_BODY {
                return Err(self.unanswered("the reply is larger than 1 MiB"));
            }
        }
        Ok(Answer { status: reply.status(), headers: reply.headers().clone(), body })
    }

    /// Whether the pod knows the token's login. Swift answers this method without asking a disk.
    pub async fn is_accepted(&self) -> Result<bool> {
        match self.send("check_key", self.request(Method::OPTIONS, "")?).await?.status {
            StatusCode::OK => Ok(true),
            StatusCode::UNAUTHORIZED => Ok(false),
            status => Err(self.unanswered(status).into()),
        }
    }

    fn unanswered(&self, error: impl std::fmt::Display) -> Outcome {
        let message =
            format!("Proxy pod {} does not answer the operator on port {AGENT_PORT}: {error}", self.pod);
        Outcome::failed("ProxyUnreachable", message)
    }
}
