//! This operator's own flags.

use clap::builder::NonEmptyStringValueParser;

/// Runs edgevpn tunnels between clusters.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The edgevpn image. Changing it restarts every tunnel.
    #[arg(long, default_value = "quay.io/mudler/edgevpn", value_name = "IMAGE")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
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
