//! What clients get from a proxy that the operator has configured. Swift itself is real here.

mod clients;
mod logins;
mod loopback;
mod tenants;

use std::process::Command;
use std::time::Duration;

use black_box::finish;
use reqwest::{Method, RequestBuilder};

use self::loopback::{Loopback, ready_pod};
use super::*;

/// A login to the Swift API.
struct Session {
    account_url: String,
    token: String,
}

impl Session {
    async fn open(swift: &Loopback, user: &str, key: &str) -> Result<Self> {
        let reply = login(swift, user, key).send().await?.error_for_status()?;
        let header = |name| Ok::<_, anyhow::Error>(reply.headers()[name].to_str()?.to_owned());
        Ok(Self { account_url: header("x-storage-url")?, token: header("x-auth-token")? })
    }

    async fn of_admin(swift: &Loopback) -> Result<Self> {
        Self::open(swift, "admin:admin", &secret_text(&swift.ns, "swift-proxy-users", "admin.admin").await?)
            .await
    }

    /// Waits for a SwiftUser, and logs in with its Secret.
    async fn of_user(swift: &Loopback, ns: &Namespace, name: &str) -> Result<Self> {
        ns.wait_ready("SwiftUser", name).await?;
        let secret = format!("{name}-s3");
        Self::open(
            swift,
            &secret_text(ns, &secret, "ST_USER").await?,
            &secret_text(ns, &secret, "ST_KEY").await?,
        )
        .await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        http().request(method, format!("{}/{path}", self.account_url)).header("X-Auth-Token", &self.token)
    }

    async fn put(&self, path: &str, body: &str) -> Result<u16> {
        status(self.request(Method::PUT, path).header("Content-Length", body.len()).body(body.to_owned()))
            .await
    }

    async fn read(&self, path: &str) -> Result<String> {
        Ok(self.request(Method::GET, path).send().await?.error_for_status()?.text().await?)
    }

    async fn status(&self, method: Method, path: &str) -> Result<u16> {
        status(self.request(method, path)).await
    }

    async fn wait_status(&self, path: &str, expected: u16) -> Result<()> {
        let answers = async || Ok(self.status(Method::GET, path).await? == expected);
        harness::within(Duration::from_secs(60), &format!("{expected} for {path:?}"), answers).await
    }
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(90)).build().unwrap()
}

fn login(swift: &Loopback, user: &str, key: &str) -> RequestBuilder {
    http().get(format!("{}/auth/v1.0", swift.url)).header("X-Auth-User", user).header("X-Auth-Key", key)
}

async fn status(request: RequestBuilder) -> Result<u16> {
    Ok(request.send().await?.status().as_u16())
}
