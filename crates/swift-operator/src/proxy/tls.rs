//! Ends TLS in front of the proxy server, whose own TLS is meant only for testing.
//!
//! Port 8080 picks the certificate by the name that the client asks for. An endpoint without a certificate gets a
//! plain port beside it.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, PodSpec, VolumeMount};
use reconcile_core::{Pass, digest};

use super::validate::{ENDPOINTS, HAPROXY, PORT, Proxy};
use crate::api::SwiftProxy;
use crate::inputs;
use crate::pod::{self, SWIFT_DIR};

pub const BACKEND_PORT: i32 = 8081;
const PLAIN_PORT: i32 = 8082;
const CONTAINER: &str = "proxy-tls";

/// The pods' port for an endpoint.
pub fn target_port(proxy: &Proxy, endpoint: &str) -> i32 {
    if proxy.has_tls() && proxy.certificate(endpoint).is_none() { PLAIN_PORT } else { PORT }
}

pub async fn certificates(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    for (endpoint, name) in secured(proxy) {
        let secret = inputs::secret(pass, &format!("spec.tls.api.{endpoint}.secretName"), name).await??;
        secret.bytes("tls.key")?;
        digests.push(digest(secret.bytes("tls.crt")?));
    }
    Ok(digests)
}

/// The Host header passes unchanged, since S3 signatures cover it.
pub fn config(proxy: &Proxy, has_ipv6: bool) -> String {
    let bind = |port| if has_ipv6 { format!("bind :::{port} v4v6") } else { format!("bind :{port}") };
    let certificates: String = secured(proxy).map(|(it, _)| format!(" crt {}/tls.crt", folder(it))).collect();
    let timeout = proxy.spec.api_timeout;
    let mut lines = vec![
        "global\n  maxconn 4096\n  nbthread 2\n  ssl-load-extra-del-ext".to_owned(),
        "  ssl-default-bind-options ssl-min-ver TLSv1.2".to_owned(),
        format!(
            "defaults\n  mode http\n  timeout connect 5s\n  timeout client {timeout}s\n  timeout server {timeout}s"
        ),
        format!("backend swift\n  option forwardfor\n  server local 127.0.0.1:{BACKEND_PORT}"),
        format!("frontend secure\n  {} ssl{certificates} alpn http/1.1\n  default_backend swift", bind(PORT)),
        // Swift makes URLs with the scheme that it is reached by.
        r"  http-response replace-header X-Storage-Url ^http://(.*) https://\1".to_owned(),
        r"  http-response replace-header Location ^http://(.*) https://\1".to_owned(),
    ];
    if secured(proxy).count() < ENDPOINTS.len() {
        lines.push(format!("frontend plain\n  {}\n  default_backend swift", bind(PLAIN_PORT)));
    }
    lines.join("\n") + "\n"
}

pub fn container(proxy: &Proxy) -> Container {
    let command = ["haproxy", "-W", "-db", "-f", &format!("{SWIFT_DIR}/{HAPROXY}")];
    pod::serving(
        pod::new_container(CONTAINER, &proxy.tls_image, &command),
        ("swift", PORT),
        pod::tcp_probe(PORT),
    )
}

/// Gives the keys to the container that ends TLS, and to no other.
pub fn mount_certificates(proxy: &Proxy, pod: &mut PodSpec) {
    for (endpoint, secret) in secured(proxy) {
        let name = format!("tls-{endpoint}");
        pod.volumes.get_or_insert_default().push(pod::secret_volume(&name, secret));
        for container in pod.containers.iter_mut().filter(|container| container.name == CONTAINER) {
            let mount =
                VolumeMount { name: name.clone(), mount_path: folder(endpoint), ..Default::default() };
            container.volume_mounts.get_or_insert_default().push(mount);
        }
    }
}

/// Each endpoint that has a certificate, with its Secret.
fn secured(proxy: &Proxy) -> impl Iterator<Item = (&str, &str)> {
    ENDPOINTS.into_iter().filter_map(|endpoint| Some((endpoint, proxy.certificate(endpoint)?)))
}

fn folder(endpoint: &str) -> String {
    format!("/etc/swift-tls/{endpoint}")
}
