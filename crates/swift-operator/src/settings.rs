//! This operator's own flags.

use clap::builder::NonEmptyStringValueParser;

/// Runs OpenStack Swift.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The image for an empty containerImageAccount.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_ACCOUNT_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    #[arg(default_value = default_image("account", "ACCOUNT"), value_parser = NonEmptyStringValueParser::new())]
    pub account_image: String,
    /// The image for an empty containerImageContainer.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_CONTAINER_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    #[arg(default_value = default_image("container", "CONTAINER"), value_parser = NonEmptyStringValueParser::new())]
    pub container_image: String,
    /// The image for an empty containerImageObject.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_OBJECT_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    #[arg(default_value = default_image("object", "OBJECT"), value_parser = NonEmptyStringValueParser::new())]
    pub object_image: String,
    /// The image for an empty containerImageProxy.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_PROXY_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    #[arg(default_value = default_image("proxy-server", "PROXY"), value_parser = NonEmptyStringValueParser::new())]
    pub proxy_image: String,
}

/// Early releases of the Go operator read the variables without their `RELATED_IMAGE_` prefix.
fn default_image(repository: &str, role: &str) -> String {
    let early = std::env::var(format!("SWIFT_{role}_IMAGE_URL_DEFAULT")).ok();
    early.filter(|image| !image.is_empty()).unwrap_or_else(|| {
        format!("quay.io/podified-antelope-centos9/openstack-swift-{repository}:current-podified")
    })
}
