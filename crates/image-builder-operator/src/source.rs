//! Reconciles a DebianRepositorySource: fetch the index, and publish its Kubernetes versions.

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, SecretData, SecretRef, async_trait};
use reqwest::Url;

use crate::api::{DebianRepositorySource, DebianRepositorySourceSpec, DebianRepositorySourceStatus};
use crate::debian::{Credentials, Packages, Repositories};
use crate::version;

const POLL: Duration = Duration::from_secs(60);

pub fn controller() -> Controller {
    Controller::new(Sources::default())
}

#[derive(Default)]
struct Sources {
    repositories: Repositories,
}

#[async_trait]
impl Reconciler for Sources {
    type Object = DebianRepositorySource;

    /// Every failure leaves the last good list in status.
    async fn reconcile(&self, pass: &mut Pass<DebianRepositorySource>) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        let url = url(&spec)?;
        let credentials = match &spec.secret_ref {
            Some(secret) => {
                let reference = SecretRef { namespace: None, name: &secret.name, field: "spec.secretRef" };
                Some(credentials(&pass.secret(reference).await??)?)
            }
            None => None,
        };
        let fetched = self.repositories.packages(url, &spec.architecture, credentials.as_ref()).await;
        let packages = fetched.map_err(|error| {
            Outcome::failed("ListVersionsFailed", format!("The index at spec.url cannot be read: {error:#}"))
        })?;

        let listing = listing(packages);
        let Some(highest) = listing.versions.last() else {
            let message = "The index has no kubeadm package of a full version; check spec.url, and that \
                           spec.architecture is spelled as Debian does, such as amd64";
            return Ok(Outcome::stalled("NoVersions", message).recheck_after(POLL));
        };
        let outcome = Outcome::ready("VersionsListed", format!("The highest version is {highest}"));
        pass.object_mut().status = Some(listing);
        Ok(outcome.recheck_after(POLL))
    }
}

/// The URL may hold a password, so no error quotes it.
fn url(spec: &DebianRepositorySourceSpec) -> Result<Url, Outcome> {
    let invalid = |message| Err(Outcome::stalled("InvalidSpec", message));
    match Url::parse(&spec.url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        None => invalid("spec.url must be the http or https address of a Packages file"),
        Some(url) if spec.secret_ref.is_some() && url.authority().contains('@') => {
            invalid("spec.url and spec.secretRef both have credentials; take them out of the URL")
        }
        Some(url) => Ok(url),
    }
}

fn credentials(secret: &SecretData) -> Result<Credentials, Outcome> {
    let has = |wanted| secret.entries().any(|(key, _)| key == wanted);
    match (has("token"), has("username") || has("password")) {
        (true, false) => Ok(Credentials::Token(secret.line("token")?.trim().to_owned())),
        (false, true) => Ok(Credentials::Password {
            username: secret.line("username")?.to_owned(),
            password: secret.line("password")?.to_owned(),
        }),
        _ => Err(secret.invalid("must have either the keys username and password, or the key token")),
    }
}

fn listing(mut packages: Packages) -> DebianRepositorySourceStatus {
    packages.retain(|text, _| version::parse(text).is_some());
    let mut versions = Vec::from_iter(packages.keys().cloned());
    versions.sort_by_cached_key(|text| version::parse(text));
    DebianRepositorySourceStatus { versions, package_versions: packages }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_full_versions_are_listed_lowest_first() {
        let packages =
            ["v1.34.10", "v2", "v1.34.9", "v1.34.9-rc.1"].map(|version| (version.to_owned(), String::new()));
        assert_eq!(listing(packages.into()).versions, ["v1.34.9-rc.1", "v1.34.9", "v1.34.10"]);
    }

    #[test]
    fn credentials_come_from_one_place() {
        for (address, secret, valid) in [
            ("https://me:pw@a.test/Packages", None, true),
            ("https://a.test/a@b/Packages", Some(json!({"name": "a"})), true),
            ("https://me:pw@a.test/Packages", Some(json!({"name": "a"})), false),
            ("file:///Packages", None, false),
        ] {
            let spec = from_value(json!({"url": address, "secretRef": secret})).unwrap();
            assert_eq!(url(&spec).is_ok(), valid, "{address}");
        }
    }
}
