//! What a pod's labels and annotations ask for.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::EnvVar;
use serde_json::Value;

use crate::edgevpn;
use crate::workload::env;

pub const PREFIX: &str = "entanglement.kairos.io/";

const REQUIRED: [&str; 3] = ["name", "service", "target_port"];
const OPTIONAL: [&str; 4] = ["direction", "host", "nethost", "sidecar"];

/// A pod's keys without their prefix.
pub struct Keys<'a>(BTreeMap<&'a str, &'a str>);

pub struct Sidecar {
    pub secret: String,
    pub verb: &'static str,
    pub service: String,
    pub address: String,
    /// `None` unless the pod says `true` or `false`.
    pub host_network: Option<bool>,
    pub is_native: bool,
    /// In the order of their names.
    pub env: Vec<EnvVar>,
}

impl<'a> Keys<'a> {
    /// An annotation wins over a label.
    pub fn of(pod: &'a Value) -> Self {
        let maps = ["labels", "annotations"].into_iter().filter_map(|map| pod["metadata"][map].as_object());
        let mut keys = BTreeMap::new();
        keys.extend(
            maps.flatten().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.as_str()?))),
        );
        Self(keys)
    }

    pub fn warnings(&self) -> Vec<String> {
        let is_known =
            |key: &str| REQUIRED.contains(&key) || OPTIONAL.contains(&key) || key.starts_with("env.");
        let unknown = self.0.keys().filter(|key| !is_known(key));
        let missing = REQUIRED.iter().filter(|key| !self.0.is_empty() && !self.0.contains_key(*key));
        missing
            .map(|key| format!("This pod gets no tunnel, since it lacks {PREFIX}{key}"))
            .chain(unknown.map(|key| format!("{PREFIX}{key} is not a known key, and has no effect")))
            .collect()
    }

    /// `None` if a required key is missing.
    pub fn sidecar(&self) -> Result<Option<Sidecar>> {
        let get = |key| self.0.get(key).copied();
        let [Some(secret), Some(service), Some(port)] = REQUIRED.map(get) else { return Ok(None) };
        let (env, placement) = (self.env(), get("sidecar"));
        let host =
            edgevpn::without_brackets(get("host").filter(|host| !host.is_empty()).unwrap_or("127.0.0.1"));
        let port = edgevpn::port(port);
        let rules = [
            (secret.is_empty(), "name must name the Secret that holds the network token"),
            (
                service.is_empty() || service.starts_with('-'),
                "service must not be empty or start with a dash",
            ),
            (
                env::without_variables(service, &env).contains("$("),
                "service may use $(NAME) only for a variable in an env.NAME key",
            ),
            (
                env.iter()
                    .filter_map(|entry| entry.value.as_deref())
                    .any(|value| value.contains("$(EDGEVPNTOKEN)")),
                "env.NAME must not refer to the network token",
            ),
            (port.is_none(), "target_port must be a number from 1 to 65535"),
            (
                !edgevpn::is_host(&env::without_variables(host, &env)),
                "host must be a host name or an IP address, with no scheme or port",
            ),
            (
                !matches!(placement, None | Some("container" | "native")),
                "sidecar must be container or native",
            ),
        ];
        let broken = rules.iter().filter(|(broken, _)| *broken);
        let problems: Vec<_> = broken.map(|(_, problem)| format!("{PREFIX}{problem}")).collect();
        ensure!(problems.is_empty(), problems.join(". "));
        Ok(port.map(|port| Sidecar {
            secret: secret.to_owned(),
            verb: if get("direction") == Some("entangle") { edgevpn::PUBLISH } else { edgevpn::CONSUME },
            service: service.to_owned(),
            address: edgevpn::address(host, port),
            host_network: get("nethost").and_then(|text| text.parse().ok()),
            is_native: placement == Some("native"),
            env,
        }))
    }

    fn env(&self) -> Vec<EnvVar> {
        let entry = |(key, value): (&&str, &&str)| {
            let name = key.strip_prefix("env.")?.to_owned();
            Some(EnvVar { name, value: Some((*value).to_owned()), value_from: None })
        };
        self.0.iter().filter_map(entry).collect()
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
    fn keys_mean_what_they_did_to_the_go_operator() {
        for (keys, verb, address, host_network) in [
            (&[][..], "service-connect", "127.0.0.1:80", None),
            (&[("direction", "entangle"), ("host", "")], "service-add", "127.0.0.1:80", None),
            (&[("direction", "Entangle"), ("nethost", "False")], "service-connect", "127.0.0.1:80", None),
            (
                &[("target_port", "81"), ("host", "::1"), ("nethost", "false")],
                "service-connect",
                "[::1]:81",
                Some(false),
            ),
        ] {
            let sidecar = Keys::of(&pod(keys)).sidecar().unwrap().unwrap();
            assert_eq!(
                (sidecar.verb, &*sidecar.address, sidecar.host_network),
                (verb, address, host_network)
            );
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
        ] {
            let problem = Keys::of(&pod(&[(key, value)])).sidecar().err().expect(key).to_string();
            assert!(problem.starts_with(&format!("{PREFIX}{key} ")) && !problem.contains(". "), "{problem}");
        }
    }
}
