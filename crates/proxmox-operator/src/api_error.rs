//! Tells apart the refusals of the Kubernetes API server that have a cure of their own.

/// The kind's CRD is not installed. Reads of a missing object do not fail.
pub fn is_not_served(error: &anyhow::Error) -> bool {
    has_code(error, 404)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    has_code(error, 403)
}

fn has_code(error: &anyhow::Error, code: u16) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code)
}
