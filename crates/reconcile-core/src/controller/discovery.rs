//! Asks the server which kinds it serves.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};

use crate::lock;

const KEPT_FOR: Duration = Duration::from_secs(60);

/// Remembers the kinds that were found. One that was not is looked for again each time.
#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<String, (Instant, ApiResource)>>);

impl Discovery {
    /// The kind in the most preferred version that has it.
    pub async fn preferred(&self, client: &Client, group: &str, kind: &str) -> Result<Option<ApiResource>> {
        let id = format!("{kind}.{group}");
        if let Some((_, known)) = lock(&self.0).get(&id).filter(|(since, _)| since.elapsed() < KEPT_FOR) {
            return Ok(Some(known.clone()));
        }
        let groups = client.list_api_groups().await.context("Listing API groups")?.groups;
        // The server lists versions in order of preference.
        for version in groups.iter().filter(|served| served.name == group).flat_map(|served| &served.versions)
        {
            if let Some(found) = find(client, &version.group_version, kind).await? {
                let kind = GroupVersionKind::gvk(group, &version.version, kind);
                let resource = ApiResource::from_gvk_with_plural(&kind, &found.plural);
                lock(&self.0).insert(id, (Instant::now(), resource.clone()));
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }
}

pub(crate) struct Served {
    pub plural: String,
    pub namespaced: bool,
}

pub(crate) async fn find(client: &Client, api_version: &str, kind: &str) -> Result<Option<Served>> {
    let listed = if api_version.contains('/') {
        client.list_api_group_resources(api_version).await
    } else {
        client.list_core_api_resources(api_version).await
    };
    let resources = match listed {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        listed => listed.with_context(|| format!("Listing the kinds of {api_version}"))?.resources,
    };
    let found = resources.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
    Ok(found.map(|resource| Served { plural: resource.name, namespaced: resource.namespaced }))
}
