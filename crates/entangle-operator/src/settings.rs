//! This operator's own flags.

/// Runs edgevpn tunnels between clusters.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The edgevpn image. Changing it restarts every tunnel.
    #[arg(long, default_value = "quay.io/mudler/edgevpn", value_name = "IMAGE", value_parser = image)]
    pub service_image: String,
    /// When the edgevpn image is pulled. Changing it restarts every tunnel.
    #[arg(long, default_value = "Always", value_name = "POLICY")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    pub service_image_pull_policy: String,
    /// edgevpn's log level. Changing it restarts every tunnel.
    #[arg(long, default_value = "debug", value_name = "LEVEL", ignore_case = true)]
    #[arg(value_parser = ["debug", "info", "warn", "error", "dpanic", "panic", "fatal"])]
    pub service_log_level: String,
}

/// A Deployment accepts a stray space or line break, and then stops its pod for one that cannot start.
fn image(text: &str) -> Result<String, &'static str> {
    let is_reference = |c: char| c.is_ascii_alphanumeric() || "-._/:@[]".contains(c);
    let valid =
        !text.is_empty() && text.chars().all(is_reference) && !text.ends_with(':') && !text.contains("://");
    valid.then(|| text.to_owned()).ok_or("give an image such as quay.io/mudler/edgevpn:v0.35.4")
}

#[cfg(test)]
mod tests {
    use super::image;

    #[test]
    fn an_image_that_no_pod_could_start_is_refused() {
        for text in ["", "edgevpn ", "edgevpn\n", "\"edgevpn\"", "edgevpn:", "https://quay.io/edgevpn"] {
            assert!(image(text).is_err(), "{text:?}");
        }
        for text in ["edgevpn", "registry.lan:5000/a_b/edgevpn:v1.2", "edgevpn@sha256:0a"] {
            assert_eq!(image(text).as_deref(), Ok(text));
        }
    }
}
