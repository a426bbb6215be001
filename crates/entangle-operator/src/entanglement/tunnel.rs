//! A spec that has been checked.

use std::net::Ipv6Addr;

use k8s_openapi::api::core::v1::{EnvVar, ServiceSpec};
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::token;
use crate::api::{Entanglement, EntanglementSpec};

pub struct Tunnel {
    pub name: String,
    pub secret: String,
    pub network_name: String,
    pub direction: Direction,
    /// Without brackets. Empty means every address to a listener, and this pod to a publisher.
    pub host: String,
    pub port: u16,
    pub host_network: bool,
    /// Each name once, and without the token's.
    pub env: Vec<EnvVar>,
}

pub enum Direction {
    PublishHost,
    PublishService(String),
    Consume(Box<ServiceSpec>),
}

impl Tunnel {
    /// Reports every problem at once. Older CRDs admit anything, so this repeats what ours refuses.
    pub fn validate(entanglement: &Entanglement) -> Result<Self, Outcome> {
        let (name, spec) = (entanglement.name_any(), &entanglement.spec);
        let port = spec.port.parse().ok().filter(|_| !spec.port.starts_with('+')).unwrap_or(0);
        let host = spec.host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(&spec.host);
        let has_ports = spec.service_spec.as_ref().is_some_and(|service| {
            service.ports.iter().flatten().next().is_some() || service.cluster_ip.as_deref() == Some("None")
        });
        let rules = [
            (
                spec.secret_ref.is_empty(),
                "spec.secretRef is missing; name the Secret that holds the network token",
            ),
            (spec.service_uuid.is_empty(), "spec.serviceUUID is missing; give both ends the same name"),
            (spec.service_uuid.starts_with('-'), "spec.serviceUUID must not start with a dash"),
            (
                without_variables(&spec.service_uuid, spec).contains("$("),
                "spec.serviceUUID may use $(NAME) only for a variable in spec.env",
            ),
            (port == 0, "spec.port must be a number from 1 to 65535"),
            (
                spec.service_ref.is_empty() && !is_host(&without_variables(host, spec)),
                "spec.host must be a host name or an IP address, with no scheme or port",
            ),
            (
                spec.inbound && !has_ports,
                "spec.serviceSpec.ports is missing; list the ports that clients use",
            ),
            (
                spec.inbound && !spec.service_ref.is_empty(),
                "spec.serviceRef is only for publishing; remove it or spec.inbound",
            ),
            (name.len() > 63, "metadata.name labels the pod, so it must have at most 63 characters"),
            (
                spec.inbound && (name.contains('.') || !name.starts_with(|c: char| c.is_ascii_lowercase())),
                "metadata.name names the Service, so it must start with a letter and have no dots",
            ),
        ];
        let problems: Vec<_> =
            rules.iter().filter(|(broken, _)| *broken).map(|(_, problem)| *problem).collect();
        if !problems.is_empty() {
            return Err(Outcome::stalled("InvalidSpec", problems.join(". ")));
        }

        let (direction, host) = match (&spec.service_spec, spec.service_ref.as_str()) {
            (Some(service), _) if spec.inbound => {
                (Direction::Consume(Box::new(service.clone())), host.to_owned())
            }
            (_, "") => (Direction::PublishHost, host.to_owned()),
            (_, service) => {
                let namespace = entanglement.namespace().unwrap_or_default();
                (Direction::PublishService(service.to_owned()), format!("{service}.{namespace}.svc"))
            }
        };
        Ok(Self {
            name,
            secret: spec.secret_ref.clone(),
            network_name: spec.service_uuid.clone(),
            direction,
            host,
            port,
            host_network: spec.host_network,
            env: effective_env(spec).cloned().collect(),
        })
    }

    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

/// A sentence for each field that is set and has no effect.
pub fn unused_fields(spec: &EntanglementSpec) -> impl Iterator<Item = &'static str> + use<> {
    let service = spec.service_spec.as_ref();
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
            effective_env(spec).count() < spec.env.len(),
            "An entry of spec.env has no effect, since a later one or the network token has the same name",
        ),
    ];
    rules.into_iter().filter(|(unused, _)| *unused).map(|(_, sentence)| sentence)
}

/// The last entry of a name is the one that a container sees, and an apply refuses a list with two.
fn effective_env(spec: &EntanglementSpec) -> impl Iterator<Item = &EnvVar> {
    let is_last = |index: usize, name: &str| spec.env[index + 1..].iter().all(|later| later.name != name);
    let entries = spec.env.iter().enumerate();
    entries
        .filter(move |(index, entry)| entry.name != token::VARIABLE && is_last(*index, &entry.name))
        .map(|(_, entry)| entry)
}

/// The kubelet expands `$(NAME)` in arguments. That is how a node's address gets into `host`, but it must not be
/// a way to put the token on a command line.
fn without_variables(text: &str, spec: &EntanglementSpec) -> String {
    effective_env(spec).fold(text.to_owned(), |text, entry| text.replace(&format!("$({})", entry.name), "x"))
}

fn is_host(text: &str) -> bool {
    let is_name =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let (address, zone) = text.split_once('%').unwrap_or((text, ""));
    (is_name(text) && !text.starts_with('-')) || (address.parse::<Ipv6Addr>().is_ok() && is_name(zone))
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
            assert_eq!(Tunnel::validate(&entanglement("a", fields)).unwrap().address(), address);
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
        assert_eq!(json!(Tunnel::validate(&object).unwrap().env), json!([{"name": "A", "value": "2"}]));
        assert_eq!(unused_fields(&object.spec).count(), 1);
    }
}
