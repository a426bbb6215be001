//! Reads what a tunnel refers to, and its pods.

use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use reconcile_core::Pass;

use super::act::Applied;
use super::children::{self, PUBLISHES_LABEL, PUBLISHES_MORE_LABEL};
use super::connection::{self, ObserverState};
use super::identity::{self, Identities};
use super::plan::{Observed, has_running_pod};
use super::tunnel::{Direction, Tunnel};
use super::{observer, readiness};
use crate::api::Entanglement;
use crate::workload::pod;
use crate::workload::secret::Token;

/// The pods of a Deployment that is not all up. Of one that is, they would tell nothing more.
#[derive(Default)]
pub struct Pods {
    pub of_tunnel: Vec<Pod>,
    pub of_observer: Vec<Pod>,
}

pub async fn observe(pass: &mut Pass<Entanglement>, tunnel: &Tunnel, token: Token) -> Result<Observed> {
    let deployment = pass.get::<Deployment>(&tunnel.name).await?;
    let mut observed = Observed {
        token,
        deployment,
        target: None,
        identities: None,
        publishers: Vec::new(),
        pod_address: None,
    };
    if let Direction::PublishService(name) = &tunnel.direction {
        observed.target = pass.get::<Service>(name).await?;
    }
    if tunnel.publishes() {
        let stored = pass.get::<Secret>(&identity::secret_name(tunnel)).await?;
        observed.identities = Some(Identities::complete(tunnel, stored)?);
    }
    if tunnel.publishes() && observed.deployment.as_ref().is_some_and(has_running_pod) {
        observed.publishers = publishers(pass, tunnel, &observed.token).await?;
        if tunnel.ports[0].peer_port.is_some() {
            observed.pod_address = address(&pass.list(pod::TUNNEL_LABEL, &tunnel.name).await?);
        }
    }
    Ok(observed)
}

pub async fn pods(pass: &mut Pass<Entanglement>, tunnel: &Tunnel, applied: &Applied) -> Result<Pods> {
    let mut pods = Pods::default();
    if has_pods(&applied.deployment) && !readiness::is_rolled_out(tunnel, &applied.deployment) {
        pods.of_tunnel = pass.list(pod::TUNNEL_LABEL, &tunnel.name).await?;
    }
    if matches!(&applied.observer, ObserverState::Applied(observer) if has_pods(observer) && !connection::is_available(observer))
    {
        pods.of_observer = pass.list(observer::LABEL, &tunnel.name).await?;
    }
    Ok(pods)
}

/// The Deployments that may publish one of the tunnel's names on its network.
async fn publishers(
    pass: &mut Pass<Entanglement>,
    tunnel: &Tunnel,
    token: &Token,
) -> Result<Vec<Deployment>> {
    let mut publishers = pass.list::<Deployment>(PUBLISHES_MORE_LABEL, &token.network).await?;
    for port in &tunnel.ports {
        let publication = children::publication(&port.name, token);
        publishers.extend(pass.list::<Deployment>(PUBLISHES_LABEL, &publication).await?);
    }
    Ok(publishers)
}

fn address(pods: &[Pod]) -> Option<IpAddr> {
    let pod = pods.iter().find(|pod| connection::is_active(pod))?;
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

fn has_pods(deployment: &Deployment) -> bool {
    deployment.status.as_ref().and_then(|status| status.replicas) > Some(0)
}
