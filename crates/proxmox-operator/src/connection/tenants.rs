//! Which namespaces may act through a connection, or on a VirtualMachine. The operator's own always may.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, check_allowed};

use super::lookup;
use crate::api::{ConnectionRef, ProxmoxConnection, VirtualMachine};

/// Does for the environment's connection what the annotation does for a ProxmoxConnection.
const ALLOWED: &str = "PROXMOX_ALLOWED_NAMESPACES";

/// Checks that the pass's object may use a connection. `None` is the environment's.
pub fn check_connection<K: Object>(
    pass: &Pass<K>,
    connection: Option<&ProxmoxConnection>,
) -> Result<(), Outcome> {
    let Some(namespace) = pass.object().namespace().filter(|it| *it != pass.operator_namespace()) else {
        return Ok(());
    };
    if let Some(connection) = connection {
        return check_allowed(connection, pass.object());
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

/// Whether the pass's object may act on every guest of a connection.
pub async fn allows_all_guests<K: Object>(
    pass: &mut Pass<K>,
    reference: Option<&ConnectionRef>,
) -> Result<bool> {
    if pass.object().namespace().is_none_or(|namespace| namespace == pass.operator_namespace()) {
        return Ok(true);
    }
    let Some(name) = lookup::name_in(reference) else { return Ok(check_connection(pass, None).is_ok()) };
    let connection = lookup::find(pass, name).await?;
    Ok(connection.is_some_and(|connection| check_connection(pass, Some(&connection)).is_ok()))
}

/// The refusal, unless the VirtualMachine or its connection allows the pass's object.
pub async fn refusal_by<K: Object>(pass: &mut Pass<K>, machine: &VirtualMachine) -> Result<Option<Outcome>> {
    match check_allowed(machine, pass.object()) {
        Err(refusal) if !allows_all_guests(pass, machine.spec.connection_ref.as_ref()).await? => {
            Ok(Some(refusal))
        }
        _ => Ok(None),
    }
}
