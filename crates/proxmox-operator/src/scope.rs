//! Finds objects of the six kinds that an installation may have with or without namespaces.

use anyhow::{Result, bail};
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass};

/// The namespace in which the pass's object finds a `T`, or `None` if that kind has none. A cluster-scoped object is
/// at home in the operator's.
pub async fn namespace_for<T: Object, K: Object>(pass: &Pass<K>) -> Result<Option<String>> {
    let home = || pass.object().namespace().unwrap_or_else(|| pass.operator_namespace());
    Ok(pass.is_namespaced::<T>().await?.then(home))
}

/// Like [`namespace_for`], for a `T` that the object is to own.
pub async fn namespace_for_child<T: Object, K: Object>(pass: &Pass<K>) -> Result<Option<String>> {
    let namespace = namespace_for::<T, K>(pass).await?;
    if namespace.is_none() && pass.object().namespace().is_some() {
        let message = format!(
            "A namespaced {} cannot own a cluster-scoped {}; install both CRDs with the same scope",
            K::kind(&()),
            T::kind(&())
        );
        bail!(Outcome::stalled("Unsupported", message));
    }
    Ok(namespace)
}
