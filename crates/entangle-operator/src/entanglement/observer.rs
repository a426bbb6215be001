//! The observer: a peer of the tunnel's network, in a pod of its own, which serves edgevpn's API.
//!
//! That API takes writes without a login, so it listens on the loopback of a pod that never has the node's network.
//! Each container of the pod asks it one question in its readiness probe. The answers thus arrive in the pod's
//! status, and the operator needs no way to the pod and no polling.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, Probe, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::children::Blueprint;
use super::tunnel::Tunnel;
use crate::api::PodSettings;
use crate::edgevpn;
use crate::workload::restricted::{self, User};
use crate::workload::{env, pod};

pub const LABEL: &str = "entangle.kairos.io/observer";

const SCRIPT: &str = include_str!("observer.sh");
const IDLE: &str = "trap 'exit 0' TERM; while :; do sleep 86400 & wait; done";

/// Variables that would give the observer the tunnel's own address, identity or files.
const NOT_SHARED: [&str; 5] = [
    edgevpn::LISTEN_VARIABLE,
    "EDGEVPNDHTANNOUNCEMADDRS",
    "EDGEVPNPRIVKEYCACHE",
    "EDGEVPNPRIVKEYCACHEDIR",
    "EDGEVPNLEDGERSTATE",
];

/// A question to the API.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Check {
    /// Does the observer see any end of any tunnel? Its container is the one that runs edgevpn.
    Network,
    AnyPublisher,
    /// Is each of the tunnel's names published, and by the tunnel itself if that is a publisher?
    Publisher,
    Consumer,
}

impl Check {
    /// The first that fails says why the tunnel is not connected.
    pub fn all_of(tunnel: &Tunnel) -> [Self; 3] {
        if tunnel.publishes() {
            [Self::Network, Self::Publisher, Self::Consumer]
        } else {
            [Self::Network, Self::AnyPublisher, Self::Publisher]
        }
    }

    /// The name of its container, and the argument of the script.
    pub fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::AnyPublisher => "any-publisher",
            Self::Publisher => "publisher",
            Self::Consumer => "consumer",
        }
    }
}

pub fn name(tunnel: &Tunnel) -> String {
    format!("{}-edgevpn-observer", tunnel.name)
}

/// `publisher` is the address of the tunnel's own pod.
pub fn deployment(blueprint: &Blueprint, publisher: Option<IpAddr>) -> Deployment {
    let Blueprint { tunnel, defaults, baseline, token, .. } = *blueprint;
    // A Service that selects the tunnel's pod by the spec's labels must not lead to the observer.
    let own = tunnel.pod.clone().map(|own| PodSettings { labels: None, annotations: None, ..own });
    let settings = restricted::settings(&baseline.pod_settings(defaults, own.as_ref()), User::Unprivileged);

    let mut variables = env::over_defaults(defaults, &tunnel.env);
    variables.retain(|entry| !NOT_SHARED.contains(&entry.name.as_str()));
    variables.extend(publisher.and_then(|address| peers_variable(blueprint, address)));
    variables.push(names_variable(blueprint));
    let container = |check| container(check, blueprint, &variables, &settings);
    let pod_spec = PodSpec { containers: Check::all_of(tunnel).map(container).into(), ..Default::default() };

    let labels = [(LABEL.to_owned(), tunnel.name.clone())];
    let annotations = [(pod::TOKEN_DIGEST.to_owned(), token.digest.clone())];
    Deployment {
        metadata: ObjectMeta { name: Some(name(tunnel)), ..Default::default() },
        spec: Some(DeploymentSpec {
            replicas: Some(1),
            selector: LabelSelector { match_labels: Some(labels.clone().into()), ..Default::default() },
            // A rolling update would wait for ever for a pod whose checks rightly fail.
            strategy: Some(DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }),
            template: pod::template(labels.into(), annotations.into(), &settings, pod_spec),
            ..Default::default()
        }),
        status: None,
    }
}

fn container(check: Check, blueprint: &Blueprint, variables: &[EnvVar], settings: &PodSettings) -> Container {
    let probe = Probe { period_seconds: Some(10), ..pod::probe(pod::shell(SCRIPT, &[check.name()])) };
    let container = Container { readiness_probe: Some(probe), ..pod::container(check.name(), settings) };
    if check == Check::Network {
        let arguments = ["api", "--log-level", &blueprint.baseline.log_level, "--listen", "127.0.0.1:8080"];
        return Container {
            args: Some(arguments.map(str::to_owned).into()),
            env: Some(env::with_token_last(variables, &blueprint.tunnel.secret)),
            ..container
        };
    }
    let resources = ResourceRequirements {
        requests: Some(restricted::amounts("1m", "8Mi")),
        limits: Some(restricted::amounts("200m", "64Mi")),
        ..Default::default()
    };
    Container {
        command: Some(pod::shell(IDLE, &[])),
        env: Some(env::effective(variables).cloned().collect()),
        resources: Some(resources),
        ..container
    }
}

/// With private discovery, and a pod network that carries no multicast, nothing else leads to a publisher.
fn peers_variable(blueprint: &Blueprint, address: IpAddr) -> Option<EnvVar> {
    let family = if address.is_ipv4() { "ip4" } else { "ip6" };
    let ports = blueprint.tunnel.ports.iter().zip(&blueprint.identities?.peer_ids);
    let peers: Option<Vec<_>> = ports
        .map(|(port, id)| Some(format!("/{family}/{address}/tcp/{}/p2p/{id}", port.peer_port?)))
        .collect();
    Some(env::literal(edgevpn::PEERS_VARIABLE, &peers?.join(",")))
}

fn names_variable(blueprint: &Blueprint) -> EnvVar {
    let ports = blueprint.tunnel.ports.iter().enumerate();
    let peer = |index: usize| blueprint.identities.map_or("", |identities| &identities.peer_ids[index]);
    let lines: Vec<_> =
        ports.map(|(index, port)| format!("{}:{}", peer(index), as_in_reply(&port.name))).collect();
    env::literal("ENTANGLE_NAMES", &lines.join("\n"))
}

/// A name as Go's JSON encoder writes it between the quotes.
fn as_in_reply(name: &str) -> String {
    let quoted = serde_json::Value::from(name).to_string();
    let escape = |c: char| match c {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    quoted[1..quoted.len() - 1].chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_one_line_as_the_api_writes_it() {
        assert_eq!(super::as_in_reply("a \"b\"\n<é>&"), r#"a \"b\"\n\u003cé\u003e\u0026"#);
    }
}
