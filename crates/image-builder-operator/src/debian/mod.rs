//! Fetches the package index of a Debian repository.

mod address;
mod index;
mod version;

use std::collections::HashMap;
use std::io::{self, Cursor, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reconcile_core::Reach;
use reconcile_core::http::{Client, Download, Trust};
use reqwest::header::{DATE, ETAG, HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, LOCATION};
use reqwest::{Method, StatusCode, Url};
use tokio::sync::{Mutex, OnceCell, mpsc};

pub use self::index::Packages;
pub use self::version::kubernetes as kubernetes_version;

/// For a whole fetch, with its redirects. It is below the deadline of a pass.
const DEADLINE: Duration = Duration::from_secs(90);
const MOST_REDIRECTS: usize = 10;
/// An index that nobody asked for in this long is forgotten.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub enum Credentials {
    Password { username: String, password: String },
    Token(String),
}

#[derive(Default)]
pub struct Repositories {
    /// Made on first use, since the system's authorities take memory.
    client: OnceCell<Client>,
    /// By URL and architecture. Losing an entry costs one download.
    known: Mutex<HashMap<(Url, String), Known>>,
}

#[derive(Clone)]
struct Known {
    packages: Packages,
    /// The request headers that ask for the index only if it has changed.
    conditions: HeaderMap,
    used: Instant,
}

impl Repositories {
    /// The kubeadm packages in the index at `url`. An error holds neither the URL nor the reply's text.
    ///
    /// The server is asked every time, so what one source's credentials opened is never given to another source.
    pub async fn packages(
        &self,
        url: Url,
        architecture: &str,
        credentials: Option<&Credentials>,
    ) -> Result<Packages> {
        let key = (url.clone(), architecture.to_owned());
        let before = self.known.lock().await.get(&key).cloned();
        let conditions = before.as_ref().map(|known| known.conditions.clone()).unwrap_or_default();
        let reply = self.follow(url, conditions, credentials).await?;
        let (conditions, packages) = match (reply.status(), before) {
            (StatusCode::NOT_MODIFIED, Some(known)) => (known.conditions, known.packages),
            (StatusCode::OK, _) => (conditions_from(reply.headers()), parse(reply, architecture).await?),
            (status @ StatusCode::UNAUTHORIZED, _) => {
                bail!("the server answered {status}; check spec.secretRef")
            }
            (status, _) => bail!("the server answered {status}"),
        };
        let mut known = self.known.lock().await;
        known.retain(|_, entry| entry.used.elapsed() < KEPT_FOR);
        known.insert(key, Known { packages: packages.clone(), conditions, used: Instant::now() });
        Ok(packages)
    }

    async fn follow(
        &self,
        mut url: Url,
        conditions: HeaderMap,
        credentials: Option<&Credentials>,
    ) -> Result<Download> {
        let client = self.client.get_or_try_init(async || Client::new("debian", &Trust::System)).await?;
        let started = Instant::now();
        let origin = url.origin();
        let named = Reach::of(&url).await;
        address::check_named(named)?;
        for _ in 0..=MOST_REDIRECTS {
            let request = client.request(Method::GET, url.clone()).headers(conditions.clone());
            let request = match credentials.filter(|_| url.origin() == origin) {
                Some(Credentials::Password { username, password }) => {
                    request.basic_auth(username, Some(password))
                }
                Some(Credentials::Token(token)) => request.bearer_auth(token),
                None => request,
            };
            let request = request.timeout(DEADLINE.saturating_sub(started.elapsed()));
            let reply = client.download("get_index", request).await?;
            match reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection()) {
                Some(location) => url = redirected(&url, &String::from_utf8_lossy(location.as_bytes()))?,
                None => return Ok(reply),
            }
            address::check_redirect(named, Reach::of(&url).await)?;
        }
        bail!("the server redirected more than {MOST_REDIRECTS} times")
    }
}

/// A password in the URL carries over only to a relative location, and so stays with its host.
fn redirected(from: &Url, location: &str) -> Result<Url> {
    let to = from.join(location).context("the server redirected to an invalid address")?;
    // No signature is checked, so TLS is all that vouches for the index.
    ensure!([from.scheme(), "https"].contains(&to.scheme()), "the server redirected away from HTTPS");
    Ok(to)
}

fn conditions_from(reply: &HeaderMap) -> HeaderMap {
    // A file that changed within the present second may change again without getting another date.
    let date = reply.get(LAST_MODIFIED).filter(|&date| Some(date) != reply.get(DATE));
    let conditions = [(IF_NONE_MATCH, reply.get(ETAG)), (IF_MODIFIED_SINCE, date)];
    conditions.into_iter().filter_map(|(name, value)| Some((name, value?.clone()))).collect()
}

/// Unpacking a large index takes seconds, so it runs beside the one thread that all controllers share.
async fn parse(mut reply: Download, architecture: &str) -> Result<Packages> {
    let (sender, chunks) = mpsc::channel(2);
    let architecture = architecture.to_owned();
    let body = Body { chunks, current: Cursor::default() };
    let parser = tokio::task::spawn_blocking(move || index::read(body, &architecture));
    while let Some(chunk) = reply.chunk().await? {
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    parser.await?
}

/// A download, for a reader that blocks.
struct Body {
    chunks: mpsc::Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(chunk) = self.chunks.blocking_recv() else { break };
            self.current = Cursor::new(chunk);
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_keeps_tls_and_gives_no_password_away() {
        let from = Url::parse("https://me:pw@a.test/core:/v1/Packages").unwrap();
        for (location, expected) in [
            ("Packages.gz", Some("https://me:pw@a.test/core:/v1/Packages.gz")),
            ("//b.test/P", Some("https://b.test/P")),
            ("https://b.test/isv:/P?sig=1", Some("https://b.test/isv:/P?sig=1")),
            ("http://a.test/P", None),
            ("file:///P", None),
        ] {
            assert_eq!(redirected(&from, location).ok().as_ref().map(Url::as_str), expected);
        }
    }

    #[test]
    fn a_date_is_relied_on_only_once_its_second_is_over() {
        for (now, relied_on) in [("12:00:00", false), ("12:00:01", true)] {
            let headers = [(LAST_MODIFIED, "12:00:00"), (DATE, now)];
            let reply = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(conditions_from(&reply).contains_key(IF_MODIFIED_SINCE), relied_on);
        }
    }
}
