//! A spec that has been checked.

use k8s_openapi::api::core::v1::{EnvVar, ServiceSpec};
use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{Entanglement, EntanglementSpec, PodSettings};
use crate::edgevpn;
use crate::workload::{self, env};

pub struct Tunnel {
    pub name: String,
    pub secret: String,
    pub network_name: String,
    pub direction: Direction,
    /// Without brackets. Empty means every address to a listener, and this pod to a publisher.
    pub host: String,
    pub port: u16,
    pub host_network: bool,
    pub env: Vec<EnvVar>,
    pub pod: Option<PodSettings>,
}

pub enum Direction {
    PublishHost,
    PublishService(String),
    Consume(Box<ServiceSpec>),
}

impl Tunnel {
    pub fn validate(entanglement: &Entanglement) -> Result<Self, Outcome> {
        let (name, spec) = (entanglement.name_any(), &entanglement.spec);
        let (host, port) = (edgevpn::without_brackets(&spec.host), edgevpn::port(&spec.port).unwrap_or(0));
        let has_ports = spec.service_spec.as_ref().is_some_and(|service| {
            service.ports.iter().flatten().next().is_some() || service.cluster_ip.as_deref() == Some("None")
        });
        let rules = [
            (spec.service_uuid.is_empty(), "spec.serviceUUID is missing; give both ends the same name"),
            (spec.service_uuid.starts_with('-'), "spec.serviceUUID must not start with a dash"),
            (
                env::without_variables(&spec.service_uuid, &spec.env).contains("$("),
                "spec.serviceUUID may use $(NAME) only for a variable in spec.env",
            ),
            (port == 0, "spec.port must be a number from 1 to 65535"),
            (
                spec.service_ref.is_empty() && !edgevpn::is_host(&env::without_variables(host, &spec.env)),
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
            (
                spec.inbound && (name.contains('.') || !name.starts_with(|c: char| c.is_ascii_lowercase())),
                "metadata.name names the Service, so it must start with a letter and have no dots",
            ),
        ];
        workload::validate(&name, &spec.secret_ref, spec.pod.as_ref(), &rules)?;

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
            env: spec.env.clone(),
            pod: spec.pod.clone(),
        })
    }

    pub fn address(&self) -> String {
        edgevpn::address(&self.host, self.port)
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
    ];
    rules
        .into_iter()
        .filter(|(unused, _)| *unused)
        .map(|(_, sentence)| sentence)
        .chain(env::unused(&spec.env))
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
            ("a", json!({"pod": {"image": "edgevpn "}}), "spec.pod.image"),
            ("a", json!({"pod": {"labels": {"entanglement.kairos.io": "b"}}}), "spec.pod.labels"),
            (
                "a",
                json!({"pod": {"annotations": {"entangle.kairos.io/token-digest": ""}}}),
                "spec.pod.annotations",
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
        assert_eq!(
            json!(env::effective(&object.spec.env).collect::<Vec<_>>()),
            json!([{"name": "A", "value": "2"}])
        );
        assert_eq!(unused_fields(&object.spec).count(), 1);
    }
}
