//! Tells apart the refusals of the Kubernetes API server that have a cure of their own.

/// The kind's CRD is not installed. Reads of a missing object do not fail.
pub fn is_not_served(error: &anyhow::Error) -> bool {
    error.is::<reconcile_core::NotInstalled>()
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403)
}
