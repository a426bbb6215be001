//! A spec that has been checked.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{EnvVar, ServiceSpec};
use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{Entanglement, EntanglementSpec, PodSettings};
use crate::edgevpn;
use crate::workload::{self, env};

/// Each is a process of its own.
const MOST_ADDITIONAL_PORTS: usize = 15;

pub struct Tunnel {
    pub name: String,
    pub secret: String,
    pub direction: Direction,
    /// Without brackets. Empty means every address to a listener, and this pod to a publisher.
    pub host: String,
    /// That of `spec.port`, and then the additional ones.
    pub ports: Vec<Port>,
    pub host_network: bool,
    pub replicas: i32,
    /// `spec.env`, and then what `spec.peers` asks for.
    pub env: Vec<EnvVar>,
    pub pod: Option<PodSettings>,
    pub observer: Option<bool>,
}

pub struct Port {
    /// Its name on the peer network.
    pub name: String,
    pub number: u16,
    /// Where its edgevpn accepts peers.
    pub peer_port: Option<u16>,
}

pub enum Direction {
    PublishHost,
    PublishService(String),
    Consume(Box<ServiceSpec>),
}

impl Tunnel {
    pub fn validate(entanglement: &Entanglement) -> Result<Self, Outcome> {
        let name = entanglement.name_any();
        let spec = &entanglement.spec;
        let ports = ports(spec);
        let problems = port_problems(&ports, spec).into_iter().chain(problems(&name, spec));
        workload::validate(&name, &spec.secret_ref, spec.pod.as_ref(), problems)?;

        let direction = match (&spec.service_spec, spec.service_ref.as_str()) {
            (Some(service), _) if spec.inbound => Direction::Consume(Box::new(service.clone())),
            (_, "") => Direction::PublishHost,
            (_, service) => Direction::PublishService(service.to_owned()),
        };
        let host = match &direction {
            Direction::PublishService(service) => {
                format!("{service}.{}.svc", entanglement.namespace().unwrap_or_default())
            }
            _ => edgevpn::without_brackets(&spec.host).to_owned(),
        };
        let peers =
            (!spec.peers.is_empty()).then(|| env::literal(edgevpn::PEERS_VARIABLE, &spec.peers.join(",")));
        Ok(Self {
            name,
            secret: spec.secret_ref.clone(),
            direction,
            host,
            ports,
            host_network: spec.host_network,
            replicas: spec.replicas.unwrap_or(1),
            env: spec.env.iter().cloned().chain(peers).collect(),
            pod: spec.pod.clone(),
            observer: spec.observer,
        })
    }

    pub fn publishes(&self) -> bool {
        !matches!(self.direction, Direction::Consume(_))
    }

    /// For the preview of a takeover, where the spec has what its author may not have been allowed to make.
    pub fn rights_note(&self) -> Option<&'static str> {
        let Direction::Consume(service) = &self.direction else { return None };
        service.external_ips.iter().flatten().next().map(|_| {
            "The Service keeps its externalIPs, but an edit of this spec takes the right to create services here"
        })
    }

    /// The ports' names on the peer network, for a message.
    pub fn port_names(&self) -> String {
        self.ports.iter().map(|port| port.name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// A number that cannot be read is 0, and a peer port out of range is `None`.
fn ports(spec: &EntanglementSpec) -> Vec<Port> {
    let additional = spec.additional_ports.iter().take(MOST_ADDITIONAL_PORTS);
    let all = [(&spec.service_uuid, &spec.port)]
        .into_iter()
        .chain(additional.map(|it| (&it.service_uuid, &it.port)));
    let port = |(index, (name, number)): (i32, (&String, &String))| Port {
        name: name.clone(),
        number: edgevpn::port(number).unwrap_or(0),
        peer_port: spec.peer_port.and_then(|first| first.saturating_add(index).try_into().ok()),
    };
    (0..).zip(all).map(port).collect()
}

fn port_problems(ports: &[Port], spec: &EntanglementSpec) -> Vec<String> {
    let mut problems = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let field =
            index.checked_sub(1).map_or("spec".to_owned(), |index| format!("spec.additionalPorts[{index}]"));
        let rules = [
            (port.name.is_empty(), "serviceUUID is missing; give both ends the same name"),
            (port.name.starts_with('-'), "serviceUUID must not start with a dash"),
            (
                env::without_variables(&port.name, &spec.env).contains("$("),
                "serviceUUID may use $(NAME) only for a variable in spec.env",
            ),
            (port.number == 0, "port must be a number from 1 to 65535"),
        ];
        problems.extend(workload::broken(rules).map(|problem| format!("{field}.{problem}")));
    }
    let names: HashSet<_> = ports.iter().map(|port| &port.name).collect();
    let numbers: HashSet<_> = ports.iter().map(|port| port.number).collect();
    problems.extend(workload::broken([
        (
            names.len() < ports.len() || numbers.len() < ports.len(),
            "spec.additionalPorts must not repeat a serviceUUID or a port",
        ),
        (
            spec.additional_ports.len() > MOST_ADDITIONAL_PORTS,
            "spec.additionalPorts must have at most 15 entries; move the rest to another Entanglement",
        ),
        (
            spec.peer_port.is_some() && ports.iter().any(|port| port.peer_port.is_none()),
            "spec.peerPort must be a port, and leave room after it for one for each additional port",
        ),
    ]));
    problems
}

fn problems(name: &str, spec: &EntanglementSpec) -> impl Iterator<Item = String> + use<> {
    let host = env::without_variables(edgevpn::without_brackets(&spec.host), &spec.env);
    let has_ports = spec.service_spec.as_ref().is_some_and(|service| {
        service.ports.iter().flatten().next().is_some() || service.cluster_ip.as_deref() == Some("None")
    });
    workload::broken([
        (
            spec.service_ref.is_empty() && !edgevpn::is_host(&host),
            "spec.host must be a host name or an IP address, with no scheme or port",
        ),
        (spec.inbound && !has_ports, "spec.serviceSpec.ports is missing; list the ports that clients use"),
        (
            spec.inbound && !spec.service_ref.is_empty(),
            "spec.serviceRef is only for publishing; remove it or spec.inbound",
        ),
        (
            !spec.inbound && spec.replicas.is_some_and(|replicas| replicas != 1),
            "spec.replicas must be 1 for a publisher, since a name belongs to one peer",
        ),
        (
            !spec.peers.iter().all(|peer| edgevpn::is_peer_address(peer)),
            "spec.peers must have addresses such as /dns4/HOST/tcp/PORT/p2p/ID, with an ID from the publisher's \
             status.peerIDs",
        ),
        (
            spec.inbound && (name.contains('.') || !name.starts_with(|c: char| c.is_ascii_lowercase())),
            "metadata.name names the Service, so it must start with a letter and have no dots",
        ),
    ])
}

/// A sentence for each field that is set and has no effect.
pub fn unused_fields(spec: &EntanglementSpec) -> impl Iterator<Item = String> + use<> {
    let service = spec.service_spec.as_ref();
    let in_env = |name| spec.env.iter().any(|entry| entry.name == name);
    let rules = [
        (!spec.inbound && service.is_some(), "spec.serviceSpec has no effect unless spec.inbound is true"),
        (
            !spec.host.is_empty() && !spec.service_ref.is_empty(),
            "spec.host has no effect beside spec.serviceRef",
        ),
        (
            spec.inbound && service.is_some_and(|service| service.selector.is_some()),
            "spec.serviceSpec.selector has no effect, since the Service always selects the tunnel's pod",
        ),
        (
            !spec.peers.is_empty() && in_env(edgevpn::PEERS_VARIABLE),
            "EDGEVPNBOOTSTRAPPEERS in spec.env has no effect beside spec.peers",
        ),
        (
            spec.peer_port.is_some() && in_env(edgevpn::LISTEN_VARIABLE),
            "EDGEVPNLISTENMADDRS in spec.env has no effect beside spec.peerPort",
        ),
    ];
    workload::broken(rules).chain(env::unused(&spec.env).map(str::to_owned))
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A valid Entanglement, with these fields of the spec replaced.
    pub fn entanglement(name: &str, fields: Value) -> Entanglement {
        let mut spec = json!({"serviceUUID": "db", "secretRef": "network", "port": "5432"});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(
            json!({"metadata": {"name": name, "namespace": "shop", "uid": "1"}, "spec": spec}),
        )
        .unwrap()
    }

    #[test]
    fn addresses() {
        for (fields, address) in [
            (json!({}), ":5432"),
            (json!({"host": "db.lan"}), "db.lan:5432"),
            (json!({"host": "fd00::1"}), "[fd00::1]:5432"),
            (json!({"host": "[fe80::1%eth0]"}), "[fe80::1%eth0]:5432"),
            (json!({"host": "ignored", "serviceRef": "postgres"}), "postgres.shop.svc:5432"),
            (json!({"host": "$(NODE)", "env": [{"name": "NODE"}]}), "$(NODE):5432"),
        ] {
            let tunnel = Tunnel::validate(&entanglement("a", fields)).unwrap();
            assert_eq!(edgevpn::address(&tunnel.host, tunnel.ports[0].number), address);
        }
    }

    #[test]
    fn each_problem_names_its_field() {
        let inbound = json!({"inbound": true, "serviceSpec": {"ports": [{"port": 5432}]}});
        for (name, fields, field) in [
            ("a", json!({"secretRef": ""}), "spec.secretRef"),
            ("a", json!({"serviceUUID": ""}), "spec.serviceUUID"),
            ("a", json!({"serviceUUID": "--api"}), "spec.serviceUUID"),
            (
                "a",
                json!({"serviceUUID": "$(EDGEVPNTOKEN)", "env": [{"name": "EDGEVPNTOKEN"}]}),
                "spec.serviceUUID",
            ),
            ("a", json!({"port": "http"}), "spec.port"),
            ("a", json!({"port": "0"}), "spec.port"),
            ("a", json!({"port": "65536"}), "spec.port"),
            ("a", json!({"host": "db:5432"}), "spec.host"),
            ("a", json!({"host": "-x"}), "spec.host"),
            ("a", json!({"host": "$(EDGEVPNTOKEN)"}), "spec.host"),
            ("a", json!({"inbound": true}), "spec.serviceSpec"),
            (
                "a",
                json!({"inbound": true, "serviceSpec": {"clusterIP": "None"}, "serviceRef": "b"}),
                "spec.serviceRef",
            ),
            ("a", json!({"pod": {"image": "edgevpn "}}), "spec.pod.image"),
            ("a", json!({"pod": {"labels": {"entanglement.kairos.io": "b"}}}), "spec.pod.labels"),
            (
                "a",
                json!({"pod": {"annotations": {"entangle.kairos.io/token-digest": ""}}}),
                "spec.pod.annotations",
            ),
            ("a", json!({"replicas": 2}), "spec.replicas"),
            ("a", json!({"peers": ["home.example.com:4001"]}), "spec.peers"),
            ("a", json!({"peers": ["/dns4/home.example.com/tcp/4001/p2p/PEER_ID"]}), "spec.peers"),
            (
                "a",
                json!({"peerPort": 65535, "additionalPorts": [{"serviceUUID": "b", "port": "1"}]}),
                "spec.peerPort",
            ),
            (
                "a",
                json!({"additionalPorts": [{"serviceUUID": "b", "port": "x"}]}),
                "spec.additionalPorts[0].port",
            ),
            (
                "a",
                json!({"additionalPorts": [{"serviceUUID": "-b", "port": "1"}]}),
                "spec.additionalPorts[0].serviceUUID",
            ),
            ("a", json!({"additionalPorts": [{"serviceUUID": "db", "port": "1"}]}), "spec.additionalPorts"),
            ("a", json!({"additionalPorts": [{"serviceUUID": "b", "port": "5432"}]}), "spec.additionalPorts"),
            (&"a".repeat(64), json!({}), "metadata.name"),
            ("1a", inbound.clone(), "metadata.name"),
            ("a.b", inbound, "metadata.name"),
        ] {
            let problem = Tunnel::validate(&entanglement(name, fields)).err().expect(field).to_string();
            assert!(problem.starts_with(field) && !problem.contains(". "), "{problem}");
        }
    }

    #[test]
    fn the_last_variable_of_a_name_wins_and_the_rest_are_reported() {
        let env = json!([{"name": "A", "value": "1"}, {"name": "EDGEVPNTOKEN"}, {"name": "A", "value": "2"}]);
        let object = entanglement("a", json!({"env": env}));
        assert_eq!(
            json!(env::effective(&object.spec.env).collect::<Vec<_>>()),
            json!([{"name": "A", "value": "2"}])
        );
        assert_eq!(unused_fields(&object.spec).count(), 1);
    }
}
