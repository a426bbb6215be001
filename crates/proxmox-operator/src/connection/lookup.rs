//! Reads a ProxmoxConnection and its Secret.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, SecretData, SecretRef};

use crate::api::{ConnectionRef, ProxmoxConnection};
use crate::{api_error, secrets};

/// Whether the objects that a connection is made of exist. The text names one of them.
pub enum Presence {
    /// The operator's variables count, so there are none.
    Environment,
    Missing(String),
    /// When the youngest of them was created.
    Since(String, Time),
}

/// The name that a reference holds. Without one, the operator's variables count.
pub fn name_in(reference: Option<&ConnectionRef>) -> Option<&str> {
    reference.map(|reference| reference.name.as_str()).filter(|name| !name.is_empty())
}

/// `None` also if the CRD is not installed.
pub async fn find<K: Object>(pass: &mut Pass<K>, name: &str) -> Result<Option<ProxmoxConnection>> {
    match pass.get_cluster_scoped(name).await {
        Err(error) if api_error::is_not_served(&error) => Ok(None),
        found => found,
    }
}

/// The Secret that the connection names, if it names one. The inner error says why that cannot be used.
pub async fn secret<K: Object>(
    pass: &mut Pass<K>,
    connection: &ProxmoxConnection,
) -> Result<Result<Option<SecretData>, Outcome>> {
    let (from, field) = match (&connection.spec.secret_from, &connection.spec.password_from) {
        (Some(from), _) => (from, "spec.secretFrom"),
        (None, Some(from)) => (from, "spec.passwordFrom"),
        (None, None) => return Ok(Ok(None)),
    };
    let reference = SecretRef { namespace: from.namespace.as_deref(), name: &from.name, field };
    Ok(secrets::read_for(pass, connection, reference).await?.map(Some))
}

pub async fn presence<K: Object>(pass: &mut Pass<K>, reference: Option<&ConnectionRef>) -> Result<Presence> {
    let Some(name) = name_in(reference) else { return Ok(Presence::Environment) };
    let title = format!("ProxmoxConnection {name}");
    let Some(connection) = find(pass, name).await? else { return Ok(Presence::Missing(title)) };
    let secret_title = format!("The Secret of {title}");
    let Ok(secret) = secret(pass, &connection).await? else { return Ok(Presence::Missing(secret_title)) };
    let created = connection.creation_timestamp().unwrap_or(Time(Default::default()));
    Ok(match secret.and_then(|secret| secret.metadata().creation_timestamp.clone()) {
        Some(later) if later > created => Presence::Since(secret_title, later),
        _ => Presence::Since(title, created),
    })
}
