//! What a pod's labels and annotations ask for.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use crate::edgevpn;
use crate::workload::{self, env, pod};

pub const PREFIX: &str = "entanglement.kairos.io/";

const REQUIRED: [&str; 3] = ["name", "service", "target_port"];
const OPTIONAL: [&str; 4] = ["direction", "host", "nethost", "sidecar"];
const RESOURCES: [&str; 4] = ["cpu_request", "memory_request", "cpu_limit", "memory_limit"];
/// Values of `direction` that plainly mean what they get. Any other but `entangle` listens too, with a warning.
const LISTENING: [&str; 7] = ["", "connect", "service-connect", "consume", "listen", "inbound", "in"];

/// A pod's keys without their prefix, in their documented spelling.
pub struct Keys<'a>(BTreeMap<&'a str, &'a str>);

pub struct Sidecar {
    pub secret: String,
    pub publishes: bool,
    pub service: String,
    pub host: String,
    pub port: u16,
    /// `None` unless the pod says.
    pub host_network: Option<bool>,
    pub is_native: bool,
    /// In the order of their names.
    pub env: Vec<EnvVar>,
    /// Those that the pod sets.
    pub resources: ResourceRequirements,
}

impl<'a> Keys<'a> {
    /// An annotation wins over a label.
    pub fn of(pod: &'a Value) -> Self {
        let maps = ["labels", "annotations"].into_iter().filter_map(|map| pod["metadata"][map].as_object());
        let entry = |(key, value): (&'a String, &'a Value)| {
            Some((spelling(key.strip_prefix(PREFIX)?), value.as_str()?))
        };
        let mut keys = BTreeMap::new();
        keys.extend(maps.flatten().filter_map(entry));
        Self(keys)
    }

    pub fn warnings(&self) -> Vec<String> {
        let unknown =
            self.0.keys().filter(|key| !known().any(|known| known == **key) && !key.starts_with("env."));
        let missing = REQUIRED.iter().filter(|key| !self.0.is_empty() && !self.0.contains_key(*key));
        let direction =
            self.word("direction").filter(|it| it != "entangle" && !LISTENING.contains(&it.as_str()));
        missing
            .map(|key| format!("This pod gets no tunnel, since it lacks {PREFIX}{key}"))
            .chain(unknown.map(|key| format!("{PREFIX}{key} is not a known key, and has no effect")))
            .chain(
                direction.map(|_| format!("This pod listens; to publish, set {PREFIX}direction to entangle")),
            )
            .collect()
    }

    /// `None` if a required key is missing.
    pub fn sidecar(&self) -> Result<Option<Sidecar>> {
        let [Some(secret), Some(service), Some(port)] = REQUIRED.map(|key| self.get(key)) else {
            return Ok(None);
        };
        let host = edgevpn::without_brackets(
            self.get("host").filter(|host| !host.is_empty()).unwrap_or("127.0.0.1"),
        );
        let sidecar = Sidecar {
            secret: secret.to_owned(),
            publishes: self.word("direction").as_deref() == Some("entangle"),
            service: service.to_owned(),
            host: host.to_owned(),
            port: edgevpn::port(port).unwrap_or(0),
            host_network: self.word("nethost").as_deref().and_then(boolean),
            is_native: self.word("sidecar").as_deref() == Some("native"),
            env: self.env(),
            resources: ResourceRequirements {
                requests: Some(self.amounts("request")),
                limits: Some(self.amounts("limit")),
                ..Default::default()
            },
        };
        let problems: Vec<_> = self.problems(&sidecar).map(|problem| format!("{PREFIX}{problem}")).collect();
        ensure!(problems.is_empty(), problems.join(". "));
        Ok(Some(sidecar))
    }

    fn problems(&self, sidecar: &Sidecar) -> impl Iterator<Item = String> {
        let Sidecar { service, env, .. } = sidecar;
        let mut values = env.iter().filter_map(|entry| entry.value.as_deref());
        let rules = [
            (sidecar.secret.is_empty(), "name must name the Secret that holds the network token"),
            (
                service.is_empty() || service.starts_with('-'),
                "service must not be empty or start with a dash",
            ),
            (
                env::without_variables(service, env).contains("$("),
                "service may use $(NAME) only for a variable in an env.NAME key",
            ),
            (
                values.any(|value| value.contains("$(EDGEVPNTOKEN)")),
                "env.NAME must not refer to the network token",
            ),
            (sidecar.port == 0, "target_port must be a number from 1 to 65535"),
            (
                !edgevpn::is_host(&env::without_variables(&sidecar.host, env)),
                "host must be a host name or an IP address, with no scheme or port",
            ),
            (
                self.get("nethost").is_some_and(|text| !text.is_empty()) && sidecar.host_network.is_none(),
                "nethost must be true or false",
            ),
            (
                !matches!(self.word("sidecar").as_deref(), None | Some("container" | "native")),
                "sidecar must be container or native",
            ),
        ];
        let amounts =
            RESOURCES.into_iter().filter(|key| self.get(key).is_some_and(|text| !pod::is_quantity(text)));
        workload::broken(rules)
            .chain(amounts.map(|key| format!("{key} must be a quantity such as 100m or 64Mi")))
    }

    /// A value without the spaces and the line break that YAML's block styles leave.
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.trim())
    }

    /// A value that is one of a few words, in any case.
    fn word(&self, key: &str) -> Option<String> {
        self.get(key).map(str::to_ascii_lowercase)
    }

    fn amounts(&self, suffix: &str) -> BTreeMap<String, Quantity> {
        let amount =
            |name: &str| Some((name.to_owned(), Quantity(self.get(&format!("{name}_{suffix}"))?.to_owned())));
        ["cpu", "memory"].into_iter().filter_map(amount).collect()
    }

    fn env(&self) -> Vec<EnvVar> {
        self.0
            .iter()
            .filter_map(|(key, value)| Some(env::literal(key.strip_prefix("env.")?, value)))
            .collect()
    }
}

fn known() -> impl Iterator<Item = &'static str> {
    REQUIRED.into_iter().chain(OPTIONAL).chain(RESOURCES)
}

/// `target-port` and `targetPort` mean `target_port`.
fn spelling(key: &str) -> &str {
    let letters = |key: &str| key.replace(['-', '_'], "").to_ascii_lowercase();
    let written = letters(key);
    known().find(|known| letters(known) == written).unwrap_or(key)
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    /// A pod with the required keys as labels, and these as annotations.
    pub fn pod(annotations: &[(&str, &str)]) -> Value {
        let prefixed = |pairs: &[(&str, &str)]| -> Value {
            pairs.iter().map(|(key, value)| (format!("{PREFIX}{key}"), *value)).collect()
        };
        let labels = prefixed(&[("name", "network"), ("service", "db"), ("target_port", "80")]);
        json!({"metadata": {"labels": labels, "annotations": prefixed(annotations)}})
    }

    #[test]
    fn keys_are_understood_as_meant() {
        for (keys, publishes, address, host_network) in [
            (&[][..], false, "127.0.0.1:80", None),
            (&[("direction", "entangle"), ("host", "")], true, "127.0.0.1:80", None),
            (&[("direction", "Entangle"), ("nethost", "False")], true, "127.0.0.1:80", Some(false)),
            (&[("direction", "connect"), ("net-host", "yes")], false, "127.0.0.1:80", Some(true)),
            (&[("target_port", "81"), ("host", "::1"), ("nethost", "false")], false, "[::1]:81", Some(false)),
            (&[("target-port", "82\n")], false, "127.0.0.1:82", None),
            (&[("targetPort", "83")], false, "127.0.0.1:83", None),
        ] {
            let pod = pod(keys);
            let sidecar = Keys::of(&pod).sidecar().unwrap().unwrap();
            assert_eq!(sidecar.publishes, publishes, "{keys:?}");
            assert_eq!(edgevpn::address(&sidecar.host, sidecar.port), address);
            assert_eq!(sidecar.host_network, host_network, "{keys:?}");
            assert_eq!(Keys::of(&pod).warnings(), [""; 0]);
        }
    }

    #[test]
    fn each_problem_names_its_key() {
        for (key, value) in [
            ("name", ""),
            ("service", ""),
            ("service", "--api"),
            ("service", "$(EDGEVPNTOKEN)"),
            ("env.NAME", "a$(EDGEVPNTOKEN)"),
            ("target_port", "http"),
            ("target_port", "0"),
            ("host", "db:80"),
            ("sidecar", "true"),
            ("nethost", "flase"),
            ("memory_limit", "1 GB"),
        ] {
            let problem = Keys::of(&pod(&[(key, value)])).sidecar().err().expect(key).to_string();
            assert!(problem.starts_with(&format!("{PREFIX}{key} ")) && !problem.contains(". "), "{problem}");
        }
    }
}
