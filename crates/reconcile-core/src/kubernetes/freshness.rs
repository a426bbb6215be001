//! Knows how new a list must be to include all that this process has written or heard of.
//!
//! A plain list makes the API server wait, up to 100 ms, until etcd confirms that its cache is current. A list that
//! names a version which that cache has reached is answered at once. It is safe to name one that is no older than a
//! plain list, which covers what an earlier process wrote, and no older than any write of ours since.

use std::collections::HashMap;
use std::sync::Mutex;

use kube::api::ApiResource;
use serde::Deserialize;

use super::json::version_number;
use crate::lock;

/// By API version and plural.
#[derive(Default)]
pub(crate) struct Freshness(Mutex<HashMap<String, Versions>>);

#[derive(Default)]
struct Versions {
    /// The version of a plain list that began after the last write of unknown result.
    baseline: Option<u64>,
    /// The newest version that a watch or a write has shown, and that the server's cache will therefore reach.
    newest: u64,
    /// Counts the times that the baseline was dropped.
    resets: u64,
}

/// A plain list that is under way.
pub(crate) struct PlainList<'a> {
    freshness: &'a Freshness,
    kind: String,
    resets: u64,
}

/// A write that is under way. Dropping it means that its result is unknown.
pub(super) struct Write<'a> {
    freshness: &'a Freshness,
    kind: Option<String>,
}

impl Freshness {
    /// The version for a list to name, or `None` if it must be a plain one.
    pub fn sufficient_version(&self, resource: &ApiResource) -> Option<u64> {
        let kinds = lock(&self.0);
        let versions = kinds.get(&kind_of(resource))?;
        (versions.newest >= versions.baseline?).then_some(versions.newest)
    }

    pub fn begin_plain_list(&self, resource: &ApiResource) -> PlainList<'_> {
        let kind = kind_of(resource);
        let resets = lock(&self.0).entry(kind.clone()).or_default().resets;
        PlainList { freshness: self, kind, resets }
    }

    /// Notes a version that came from the server's cache.
    pub fn note_version(&self, resource: &ApiResource, version: &str) {
        self.raise(&kind_of(resource), version);
    }

    /// Forgets all about a kind, whose versions may have gone back.
    pub fn forget(&self, resource: &ApiResource) {
        if let Some(versions) = lock(&self.0).get_mut(&kind_of(resource)) {
            *versions = Versions { resets: versions.resets + 1, ..Versions::default() };
        }
    }

    pub(super) fn begin_write(&self, path: &str) -> Write<'_> {
        Write { freshness: self, kind: kind_at(path) }
    }

    fn raise(&self, kind: &str, version: &str) {
        if let Some(versions) = lock(&self.0).get_mut(kind) {
            versions.newest = versions.newest.max(version_number(version));
        }
    }
}

impl PlainList<'_> {
    pub fn finish(self, version: &str) {
        let mut kinds = lock(&self.freshness.0);
        if let Some(versions) = kinds.get_mut(&self.kind).filter(|it| it.resets == self.resets) {
            versions.baseline = versions.baseline.or(version.parse().ok());
        }
    }
}

impl Write<'_> {
    pub fn refused(mut self) {
        self.kind = None;
    }

    pub fn stored(mut self, reply: &[u8]) {
        #[derive(Deserialize)]
        struct Stored {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: String,
        }
        if let Some(kind) = self.kind.as_ref().filter(|kind| lock(&self.freshness.0).contains_key(*kind)) {
            let Ok(Stored { metadata }) = serde_json::from_slice(reply) else { return };
            self.freshness.raise(kind, &metadata.resource_version);
        }
        self.kind = None;
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let Some(kind) = &self.kind else { return };
        if let Some(versions) = lock(&self.freshness.0).get_mut(kind) {
            versions.baseline = None;
            versions.resets += 1;
        }
    }
}

fn kind_of(resource: &ApiResource) -> String {
    format!("{}/{}", resource.api_version, resource.plural)
}

fn kind_at(path: &str) -> Option<String> {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let (api_version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let (["namespaces", _, plural, ..] | [plural, ..]) = rest else { return None };
    Some(format!("{api_version}/{plural}"))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::batch::v1::Job;

    use super::*;

    const JOBS: &str = "/apis/batch/v1/namespaces/team/jobs";

    #[test]
    fn a_list_includes_every_write_even_one_whose_reply_was_lost() {
        let jobs = ApiResource::erase::<Job>(&());
        let freshness = Freshness::default();
        freshness.begin_plain_list(&jobs).finish("10");
        assert_eq!(freshness.sufficient_version(&jobs), None);
        freshness.begin_write(JOBS).stored(br#"{"metadata": {"resourceVersion": "12"}}"#);
        freshness.note_version(&jobs, "11");
        freshness.begin_write(JOBS).refused();
        assert_eq!(freshness.sufficient_version(&jobs), Some(12));

        let begun_too_early = freshness.begin_plain_list(&jobs);
        drop(freshness.begin_write(&format!("{JOBS}/build")));
        begun_too_early.finish("12");
        freshness.note_version(&jobs, "13");
        assert_eq!(freshness.sufficient_version(&jobs), None);
        freshness.begin_plain_list(&jobs).finish("15");
        assert_eq!(freshness.sufficient_version(&jobs), None);
        freshness.note_version(&jobs, "15");
        assert_eq!(freshness.sufficient_version(&jobs), Some(15));
    }

    #[test]
    fn a_path_names_its_kind() {
        for (path, kind) in [
            ("/api/v1/namespaces/team", Some("v1/namespaces")),
            ("/api/v1/namespaces/team/pods/a/status", Some("v1/pods")),
            ("/apis/example.com/v1/things/a/status", Some("example.com/v1/things")),
            ("/version", None),
        ] {
            assert_eq!(kind_at(path).as_deref(), kind);
        }
    }
}
