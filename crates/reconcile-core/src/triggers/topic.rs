//! Names for what an object can wait for.

use kube::api::ApiResource;

use crate::hash::hash;

/// One kind in one namespace or in all, which is what one watch covers.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct WatchId(u64);

/// Something that can change.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct Topic {
    pub(super) watch: WatchId,
    subject: u64,
}

impl WatchId {
    pub fn new(resource: &ApiResource, namespace: Option<&str>) -> Self {
        Self(hash((&resource.api_version, &resource.plural, namespace)))
    }

    /// The object of this name. The namespace of a cluster-scoped one is empty.
    pub fn object(self, namespace: &str, name: &str) -> Topic {
        Topic { watch: self, subject: hash(("object", namespace, name)) }
    }

    /// The arrival of an object in a list. An empty namespace stands for all.
    pub fn list(self, namespace: &str, label: Option<(&str, &str)>) -> Topic {
        Topic { watch: self, subject: hash(("list", namespace, label)) }
    }

    /// The first and the last topic that this watch can have.
    pub(super) fn bounds(self) -> (Topic, Topic) {
        (Topic { watch: self, subject: 0 }, Topic { watch: self, subject: u64::MAX })
    }
}

impl Topic {
    /// One that an operator's poll reports.
    pub fn polled(name: &str) -> Self {
        Self { watch: WatchId(0), subject: hash(name) }
    }
}
