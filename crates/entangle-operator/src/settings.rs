//! This operator's own flags.

use serde_json::Value;

use crate::api::PodSettings;
use crate::workload::pod;

/// Runs edgevpn tunnels between clusters.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The edgevpn image. Changing it restarts every tunnel.
    #[arg(long, default_value = "quay.io/mudler/edgevpn", value_name = "IMAGE", value_parser = image)]
    service_image: String,
    /// When the edgevpn image is pulled. Changing it restarts every tunnel.
    #[arg(long, default_value = "Always", value_name = "POLICY")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    service_image_pull_policy: String,
    /// edgevpn's log level. Changing it restarts every tunnel.
    #[arg(long, default_value = "debug", value_name = "LEVEL", ignore_case = true)]
    #[arg(value_parser = ["debug", "info", "warn", "error", "dpanic", "panic", "fatal"])]
    pub service_log_level: String,
    /// Defaults for spec.pod of Entanglements, and for sidecars. Changing them restarts every tunnel.
    #[arg(long, value_name = "JSON", value_parser = pod_settings)]
    pod_defaults: Option<PodSettings>,
    /// Defaults for spec.pod of VPNs. Changing them restarts every VPN.
    #[arg(long, value_name = "JSON", value_parser = pod_settings)]
    vpn_pod_defaults: Option<PodSettings>,
}

impl Settings {
    pub fn tunnel_pod(&self) -> PodSettings {
        pod::layered(&self.image(), self.pod_defaults.as_ref())
    }

    pub fn vpn_pod(&self) -> PodSettings {
        pod::layered(&self.image(), self.vpn_pod_defaults.as_ref())
    }

    fn image(&self) -> PodSettings {
        PodSettings {
            image: Some(self.service_image.clone()),
            image_pull_policy: Some(self.service_image_pull_policy.clone()),
            ..Default::default()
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
