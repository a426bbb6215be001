//! Connections to Proxmox. A ProxmoxConnection is reconciled by checking every minute that it works.

mod access;
mod clone_queue;
mod lookup;
mod sessions;
mod tenants;
mod watched;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use reconcile_core::{Controller, Mode, Outcome, Pass, Reconciler, async_trait};
use tokio::sync::OnceCell;

pub use self::access::from_environment;
pub use self::lookup::{Presence, name_in, presence};
pub use self::sessions::{Session, Sessions};
pub use self::tenants::allows;
use crate::api::ProxmoxConnection;
use crate::policy::Policy;
use crate::settings::Settings;

/// What the controllers share.
pub struct Proxmox {
    pub settings: Settings,
    pub sessions: Sessions,
    cluster_id: OnceCell<String>,
}

impl Proxmox {
    pub fn new(settings: Settings) -> Self {
        let cluster_id = OnceCell::new_with(settings.cluster_id.clone());
        Self { settings, sessions: Sessions::default(), cluster_id }
    }

    /// Tells this Kubernetes cluster from others that use the same Proxmox cluster.
    pub async fn cluster_id(&self, client: kube::Client) -> Result<&str> {
        let read = async || {
            let namespace = Api::<Namespace>::all(client).get_metadata("kube-system").await;
            namespace
                .context("Identifying this cluster; allow the read or set --cluster-id")?
                .uid()
                .context("No UID")
        };
        Ok(self.cluster_id.get_or_try_init(read).await?)
    }
}

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Connections(proxmox.clone()))
        .resync_every(Duration::from_secs(60))
        .transient_conditions(&["Degraded"])
}

struct Connections(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Connections {
    type Object = ProxmoxConnection;

    async fn reconcile(&self, pass: &mut Pass<ProxmoxConnection>) -> Result<Outcome> {
        let connection = pass.object().clone();
        let session = self.0.sessions.open(pass, &connection).await?;
        let version = match session.client.version().await {
            Ok(version) => version,
            Err(error) => {
                return Ok(Outcome::failed("ProxmoxConnectionError", format!("Connecting: {error}")));
            }
        };
        let unusable = session.client.check_spare_endpoints().await;
        if !unusable.is_empty() {
            pass.set_condition("Degraded", true, "EndpointUnusable", unusable.join(". "));
        }
        let message = format!("Connected to Proxmox VE {version} at {}", session.client.endpoint_in_use());
        let names = session.names_to_save().await;
        let status = pass.object_mut().status.get_or_insert_default();
        status.version = Some(version);
        status.guest_names = names.or(status.guest_names.take());
        Ok(Outcome::ready("ProxmoxConnectionReady", message))
    }

    fn mode(&self, connection: &ProxmoxConnection) -> Result<Mode, String> {
        Policy::mode_without_guest(connection)
    }
}
