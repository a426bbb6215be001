//! Asks the server which kinds it serves.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kube::Client;
use kube::api::ApiResource;
use kube::core::GroupVersion;
use kube::discovery::{self, Scope};
use kube::error::DiscoveryError;

use crate::lock;

const KEPT_FOR: Duration = Duration::from_secs(60);

/// Why a read or a list of a [`Pass`](crate::Pass) failed, if the server confirms that it does not serve the kind. Ask
/// with `error.is::<NotInstalled>()`.
#[derive(Debug, thiserror::Error)]
#[error("the CRD {0} is not installed")]
pub struct NotInstalled(String);

impl NotInstalled {
    pub(crate) fn of(resource: &ApiResource) -> Self {
        Self(format!("{}.{}", resource.plural, resource.group))
    }
}

/// Remembers the kinds that were found. One that was not is looked for again each time.
#[derive(Default)]
pub(crate) struct Discovery {
    preferred: Mutex<HashMap<String, (Instant, ApiResource)>>,
    namespaced: Mutex<HashMap<ApiResource, (Instant, bool)>>,
}

impl Discovery {
    /// The kind in the most preferred version that has it.
    pub async fn preferred(&self, client: &Client, group: &str, kind: &str) -> Result<Option<ApiResource>> {
        let id = format!("{kind}.{group}");
        if let Some((_, known)) =
            lock(&self.preferred).get(&id).filter(|(since, _)| since.elapsed() < KEPT_FOR)
        {
            return Ok(Some(known.clone()));
        }
        let served = unless_missing(discovery::group(client, group).await);
        let Some(served) = served.with_context(|| format!("Listing the kinds of {group}"))? else {
            return Ok(None);
        };
        let in_any_version = || served.resources_by_stability().into_iter().find(|(it, _)| it.kind == kind);
        let Some((resource, _)) = served.recommended_kind(kind).or_else(in_any_version) else {
            return Ok(None);
        };
        lock(&self.preferred).insert(id, (Instant::now(), resource.clone()));
        Ok(Some(resource))
    }

    /// False for a kind that is not served.
    pub async fn is_namespaced(&self, client: &Client, resource: &ApiResource) -> Result<bool> {
        if let Some((_, known)) =
            lock(&self.namespaced).get(resource).filter(|(since, _)| since.elapsed() < KEPT_FOR)
        {
            return Ok(*known);
        }
        let Some(served) = find(client, &resource.api_version, &resource.kind).await? else {
            return Ok(false);
        };
        lock(&self.namespaced).insert(resource.clone(), (Instant::now(), served.namespaced));
        Ok(served.namespaced)
    }

    /// Drops a kind that has turned out to be no longer served.
    pub fn forget(&self, resource: &ApiResource) {
        lock(&self.preferred).retain(|_, (_, known)| known != resource);
    }
}

pub(crate) struct Served {
    pub resource: ApiResource,
    pub namespaced: bool,
}

pub(crate) async fn find(client: &Client, api_version: &str, kind: &str) -> Result<Option<Served>> {
    let version: GroupVersion = api_version.parse()?;
    let found = unless_missing(discovery::pinned_kind(client, &version.with_kind(kind)).await);
    let found = found.with_context(|| format!("Listing the kinds of {api_version}"))?;
    Ok(found.map(|(resource, it)| Served { resource, namespaced: it.scope == Scope::Namespaced }))
}

fn unless_missing<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_) | DiscoveryError::MissingKind(_))) => {
            Ok(None)
        }
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        result => result.map(Some),
    }
}
