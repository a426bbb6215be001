//! Which namespaces may act through a connection. The operator's own always may.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, check_allowed};

use super::lookup;
use crate::api::{ConnectionRef, ProxmoxConnection};

/// Does for the environment's connection what the annotation does for a ProxmoxConnection.
const ALLOWED: &str = "PROXMOX_ALLOWED_NAMESPACES";

/// Checks that `user` may use a connection. `None` is the environment's.
pub fn check(
    user: &impl Object,
    connection: Option<&ProxmoxConnection>,
    operator_namespace: &str,
) -> Result<(), Outcome> {
    let Some(namespace) = user.namespace().filter(|namespace| namespace != operator_namespace) else {
        return Ok(());
    };
    if let Some(connection) = connection {
        return check_allowed(connection, user);
    }
    let allowed = std::env::var(ALLOWED).unwrap_or_default();
    if allowed.split([',', ' ']).any(|entry| entry == "*" || entry == namespace) {
        return Ok(());
    }
    let message = format!(
        "Namespace {namespace} may not use the operator's own connection; add it to the operator's variable {ALLOWED}"
    );
    Err(Outcome::stalled("NotAllowed", message))
}

/// Whether the connection exists and allows the pass's object.
pub async fn allows<K: Object>(pass: &mut Pass<K>, reference: Option<&ConnectionRef>) -> Result<bool> {
    let connection = match lookup::name_in(reference) {
        Some(name) => lookup::find(pass, name).await?,
        None => None,
    };
    let is_missing = connection.is_none() && lookup::name_in(reference).is_some();
    Ok(!is_missing && check(pass.object(), connection.as_ref(), &pass.operator_namespace()).is_ok())
}
