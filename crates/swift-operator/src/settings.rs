//! This operator's own flags.

use clap::builder::NonEmptyStringValueParser;

/// Runs OpenStack Swift.
#[derive(clap::Args)]
pub struct Settings {
    /// The image for every empty image field, and for memcached and the end of TLS.
    #[arg(long, env = "SWIFT_IMAGE", value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value = concat!("openstack-swift:", env!("CARGO_PKG_VERSION")))]
    swift_image: String,
    /// Another image for an empty containerImageAccount.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_ACCOUNT_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    account_image: Option<String>,
    /// Another image for an empty containerImageContainer.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_CONTAINER_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    container_image: Option<String>,
    /// Another image for an empty containerImageObject.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_OBJECT_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    object_image: Option<String>,
    /// Another image for an empty containerImageProxy.
    #[arg(long, env = "RELATED_IMAGE_SWIFT_PROXY_IMAGE_URL_DEFAULT", value_name = "IMAGE")]
    proxy_image: Option<String>,
}

/// The default for each image field.
#[derive(Clone)]
pub struct Images {
    /// Ours, which unlike the others is known to hold memcached and HAProxy.
    pub swift: String,
    pub account: String,
    pub container: String,
    pub object: String,
    pub proxy: String,
}

impl Settings {
    pub fn images(self) -> Images {
        let choose = |given: Option<String>, role: &str| {
            // Early releases of the Go operator read the variables without their prefix.
            let early = std::env::var(format!("SWIFT_{role}_IMAGE_URL_DEFAULT")).ok();
            given.into_iter().chain(early).find(|it| !it.is_empty()).unwrap_or(self.swift_image.clone())
        };
        Images {
            account: choose(self.account_image, "ACCOUNT"),
            container: choose(self.container_image, "CONTAINER"),
            object: choose(self.object_image, "OBJECT"),
            proxy: choose(self.proxy_image, "PROXY"),
            swift: self.swift_image,
        }
    }
}
