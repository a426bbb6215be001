//! Reads Secrets by the core's rule, in the namespaces that the chart has opened to the operator.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, SecretData, SecretRef};

use crate::api_error;

/// A Secret that the pass's object names. The inner error says why it cannot be used.
pub async fn read<K: Object>(
    pass: &mut Pass<K>,
    reference: SecretRef<'_>,
) -> Result<Result<SecretData, Outcome>> {
    let read = pass.secret(reference).await;
    explain_refusal(read, pass.object().namespace(), reference.field)
}

/// Like [`read`], for a reference in a cluster-scoped object that the pass's object uses.
pub async fn read_for<K: Object>(
    pass: &mut Pass<K>,
    holder: &impl Object,
    reference: SecretRef<'_>,
) -> Result<Result<SecretData, Outcome>> {
    let read = pass.secret_for(holder, reference).await;
    let namespace = reference.namespace.filter(|namespace| !namespace.is_empty());
    explain_refusal(read, namespace.map(str::to_owned), reference.field)
}

fn explain_refusal(
    read: Result<Result<SecretData, Outcome>>,
    namespace: Option<String>,
    field: &str,
) -> Result<Result<SecretData, Outcome>> {
    match (read, namespace) {
        (Err(error), Some(namespace)) if api_error::is_forbidden(&error) => {
            let message = format!(
                "The operator may not read Secrets in namespace {namespace}, as {field} needs; add it to the chart's \
                 value secretNamespaces"
            );
            // It is a failure and not a stall, since no watch tells of a new right.
            Ok(Err(Outcome::failed("SecretForbidden", message)))
        }
        (read, _) => read,
    }
}
