//! This operator's own flags.

use serde_json::Value;

use crate::api::PodSettings;
use crate::workload::pod::{self, Defaults};

/// Runs edgevpn tunnels between clusters.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The edgevpn image of every tunnel. Without it, a new one gets a pinned version and a running one keeps its own.
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    service_image: Option<String>,
    /// When the edgevpn image is pulled. Changing it restarts every tunnel.
    #[arg(long, default_value = "Always", value_name = "POLICY")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    service_image_pull_policy: String,
    /// The log level of every tunnel. Without it, a new one gets info and a running one keeps its own.
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    #[arg(value_parser = ["debug", "info", "warn", "error", "dpanic", "panic", "fatal"])]
    service_log_level: Option<String>,
    /// Defaults for spec.pod of Entanglements, and for sidecars. Changing them restarts every tunnel.
    #[arg(long, value_name = "JSON", value_parser = pod_settings)]
    pod_defaults: Option<PodSettings>,
    /// Defaults for spec.pod of VPNs. Changing them restarts every VPN.
    #[arg(long, value_name = "JSON", value_parser = pod_settings)]
    vpn_pod_defaults: Option<PodSettings>,
    /// Keep edgevpn from the public DHT, relays and port mapping. Changing it restarts every tunnel and VPN.
    #[arg(long)]
    private_discovery: bool,
    /// Give an Entanglement no observer unless it sets spec.observer.
    #[arg(long)]
    pub no_observers: bool,
    /// Move a pod with a sidecar to its node's network unless it sets the key nethost.
    #[arg(long)]
    pub sidecar_host_network: bool,
}

impl Settings {
    pub fn tunnel_defaults(&self) -> Defaults {
        self.defaults(self.pod_defaults.as_ref())
    }

    pub fn vpn_defaults(&self) -> Defaults {
        self.defaults(self.vpn_pod_defaults.as_ref())
    }

    fn defaults(&self, pod_defaults: Option<&PodSettings>) -> Defaults {
        let image = PodSettings {
            image: self.service_image.clone(),
            image_pull_policy: Some(self.service_image_pull_policy.clone()),
            ..Default::default()
        };
        Defaults {
            pod: pod::layered(&image, pod_defaults),
            log_level: self.service_log_level.clone(),
            private_discovery: self.private_discovery,
        }
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    pod::is_image(text).then(|| text.to_owned()).ok_or("give an image such as quay.io/mudler/edgevpn:v0.35.4")
}

fn pod_settings(text: &str) -> anyhow::Result<PodSettings> {
    let given: Value = serde_json::from_str(text)?;
    let settings: PodSettings = serde_path_to_error::deserialize(&given)?;
    if let Some(field) = first_lost(&given, &serde_json::to_value(&settings)?) {
        anyhow::bail!("{} is not a field of spec.pod", field.trim_start_matches('.'));
    }
    pod::problems(&settings).next().map_or(Ok(settings), |problem| Err(anyhow::anyhow!(problem)))
}

/// The path of a field that decoding dropped. No schema guards a flag, so a typo would otherwise pass in silence.
fn first_lost(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Null => None,
        _ if kept.is_null() => Some(String::new()),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, field)| Some(format!(".{name}{}", first_lost(field, &kept[name])?))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| Some(format!("[{at}]{}", first_lost(item, &kept[at])?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::pod_settings;

    #[test]
    fn a_mistake_in_the_defaults_names_its_field() {
        for (text, field) in [
            (r#"{"nodeSelectors": {}}"#, "nodeSelectors"),
            (r#"{"resources": {"limit": {}}}"#, "resources.limit"),
            (r#"{"tolerations": [{"key": "a"}, {"efect": "b"}]}"#, "tolerations[1].efect"),
            (r#"{"labels": {"a": 1}}"#, "labels.a"),
            (r#"{"labels": {"vpn.kairos.io": "a"}}"#, "labels"),
            (r#"{"imagePullPolicy": "never"}"#, "imagePullPolicy"),
        ] {
            let error = pod_settings(text).unwrap_err().to_string();
            assert!(error.starts_with(field), "{error}");
        }
        pod_settings(r#"{"resources": {"limits": {"cpu": 1}}, "labels": {}, "tolerations": null}"#).unwrap();
    }
}
