//! Reconciles a ProxmoxConnection, by checking every minute that it works.

mod access;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Mode, Outcome, Pass, Reconciler, async_trait};

pub use self::sessions::{Session, Sessions, Sighting};
use crate::api::ProxmoxConnection;
use crate::guest::Policy;

pub fn controller(sessions: Arc<Sessions>) -> Controller {
    // Installations from before kubemox v0.4.0 have no such CRD.
    Controller::new(Connections { sessions }).optional().resync_every(Duration::from_secs(60))
}

struct Connections {
    sessions: Arc<Sessions>,
}

#[async_trait]
impl Reconciler for Connections {
    type Object = ProxmoxConnection;

    async fn reconcile(&self, pass: &mut Pass<ProxmoxConnection>) -> Result<Outcome> {
        let (name, spec) = (pass.object().name_any(), pass.object().spec.clone());
        let session = self.sessions.open(&name, access::from_spec(pass, &spec).await?)?;
        Ok(match session.client.version().await {
            Ok(version) => {
                let message = format!("Connected to Proxmox VE {version}");
                pass.object_mut().status.get_or_insert_default().version = Some(version);
                Outcome::ready("ProxmoxConnectionReady", message)
            }
            Err(error) => Outcome::failed("ProxmoxConnectionError", format!("Connecting: {error}")),
        })
    }

    fn mode(&self, connection: &ProxmoxConnection) -> Result<Mode, String> {
        Policy::of(connection).map(Policy::mode)
    }
}
