//! Reconciles a DebianRepositorySource: fetch the index, and publish its Kubernetes versions.

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};
use reqwest::Url;

use crate::api::{DebianRepositorySource, DebianRepositorySourceStatus};
use crate::debian::Repositories;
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

    /// Every early return leaves the last good list in status.
    async fn reconcile(&self, pass: &mut Pass<DebianRepositorySource>) -> Result<Outcome> {
        let spec = &pass.object().spec;
        let fetched = self.repositories.packages(url(&spec.url)?, &spec.architecture).await;
        let mut packages = fetched.map_err(|error| {
            Outcome::failed("ListVersionsFailed", format!("The index at spec.url cannot be read: {error:#}"))
        })?;
        packages.retain(|text, _| version::parse(text).is_some());
        let mut versions = Vec::from_iter(packages.keys().cloned());
        versions.sort_by_cached_key(|text| version::parse(text));

        let Some(highest) = versions.last() else {
            let message = "The index has no kubeadm package of a full version; check spec.url, and that \
                           spec.architecture is spelled as Debian does, such as amd64";
            return Ok(Outcome::stalled("NoVersions", message).recheck_after(POLL));
        };
        let outcome = Outcome::ready("VersionsListed", format!("The highest version is {highest}"));
        pass.object_mut().status =
            Some(DebianRepositorySourceStatus { versions, package_versions: packages });
        Ok(outcome.recheck_after(POLL))
    }
}

/// The URL may hold a password, so the error does not quote it.
fn url(text: &str) -> Result<Url, Outcome> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Outcome::stalled("InvalidSpec", "spec.url must be the http or https address of a Packages file")
    })
}
