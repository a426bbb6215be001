//! Reconciles a CustomCertificate: asks cert-manager for it, and uploads it whenever the node has another one.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::ResourceExt;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};
use secrecy::{ExposeSecret, SecretString};

use crate::api::{Certificate, CustomCertificate};
use crate::connection::{Proxmox, home_namespace, read_secret};
use crate::metrics;
use crate::policy::Policy;
use crate::problems::{Problems, ensure_readable, given};
use crate::task::{SOON, explain};

/// The fingerprints of what we installed or are about to. Only these are replaced unasked, or removed.
const INSTALLED: &str = "proxmox.alperen.cloud/installed";

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Certificates(proxmox.clone()))
        .finalizer("customcertificate.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
}

struct Certificates(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Certificates {
    type Object = CustomCertificate;

    async fn reconcile(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        explain(self.bring_about(pass).await)
    }

    async fn cleanup(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        pass.set_condition("Deleting", true, "Deleting", "The object is being deleted");
        explain(self.let_go(pass).await)
    }

    fn mode(&self, object: &CustomCertificate) -> Result<Mode, String> {
        Policy::mode_without_guest(object)
    }

    fn measure(&self, objects: impl Iterator<Item = CustomCertificate>, gauges: &mut Gauges) {
        metrics::count(gauges, "custom_certificate", objects.count());
    }
}

impl Certificates {
    async fn bring_about(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        let node = validate(pass.object())?;
        let options = pass.object().spec.proxmox_cert_spec.clone();
        if given(&options.private_key).is_some() {
            pass.warn(
                "KeyExposed",
                "spec.proxmoxCertSpec.privateKey holds a private key and is not used; remove it",
            );
        }
        if given(&options.node_name).is_some_and(|other| other != node) {
            pass.warn("FieldIgnored", "spec.proxmoxCertSpec.nodeName has no effect; spec.nodeName counts");
        }
        let (chain, key) = issued(pass).await?;
        let wanted = fingerprint(&chain).ok_or_else(|| {
            Outcome::waiting("WaitingForCertificate", "The Secret's tls.crt holds no PEM certificate")
        })?;

        let session = self.0.sessions.resolve(pass, pass.object().spec.connection_ref.clone()).await?;
        let installed = session
            .client
            .custom_certificate(&node)
            .await
            .with_context(|| format!("Reading the certificate of node {node}"))?;
        if installed.as_ref() != Some(&wanted) {
            let ours = installed.clone().filter(|installed| is_ours(pass.object(), installed));
            if installed.is_some() && ours.is_none() && options.force != Some(true) {
                let message = format!(
                    "Node {node} has another custom certificate; set spec.proxmoxCertSpec.force to replace it"
                );
                return Ok(Outcome::stalled("CertificateNotOwned", message));
            }
            remember(pass, ours.iter().chain([&wanted]));
            pass.checkpoint().await?;
            let upload = session.client.upload_certificate(
                &node,
                &chain,
                &key,
                installed.is_some(),
                options.restart_proxy == Some(true),
            );
            pass.act(format!("install the certificate on node {node}"), async {
                upload.await.context("Uploading the certificate")
            })
            .await?;
            pass.event("Uploaded", format!("Installed the certificate {wanted} on node {node}"));
        }
        remember(pass, [&wanted]);
        Ok(Outcome::ready("Available", format!("Node {node} has the certificate {wanted}")))
    }

    async fn let_go(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        ensure_readable(pass, &["spec.connectionRef", "spec.nodeName"])?;
        let object = pass.object().clone();
        let ever_installed = object.annotations().contains_key(INSTALLED)
            || given(&object.spec.proxmox_cert_spec.certificate).is_some();
        let Some(node) = given(&object.spec.node_name).filter(|_| ever_installed) else {
            return Ok(Outcome::ready("Deleted", "This object installed no certificate"));
        };
        let session = self.0.sessions.resolve(pass, object.spec.connection_ref.clone()).await?;
        let installed = session
            .client
            .custom_certificate(node)
            .await
            .with_context(|| format!("Reading the certificate of node {node}"))?;
        if installed.is_some_and(|installed| is_ours(&object, &installed)) {
            pass.confirm().await?;
            let effect =
                async { session.client.delete_certificate(node).await.context("Removing the certificate") };
            pass.act(format!("remove the certificate from node {node}"), effect).await?;
        }
        Ok(Outcome::ready("Deleted", format!("Node {node} no longer has this object's certificate")))
    }
}

/// Returns the node.
fn validate(object: &CustomCertificate) -> Result<String, Outcome> {
    let (request, mut problems) = (&object.spec.cert_manager_spec, Problems::default());
    let node = problems.dns_name("spec.nodeName", object.spec.node_name.as_deref().unwrap_or_default());
    problems.require(given(&request.secret_name).is_some(), "spec.certManagerSpec.secretName is missing");
    let has_issuer = request.issuer_ref.as_ref().is_some_and(|issuer| given(&issuer.name).is_some());
    problems.require(has_issuer, "spec.certManagerSpec.issuerRef.name is missing");
    problems.or(node)
}

/// The chain and its key, once cert-manager has issued them.
async fn issued(pass: &mut Pass<CustomCertificate>) -> Result<(String, SecretString)> {
    let (name, namespace) = (pass.object().name_any(), home_namespace(pass));
    let mut request = Certificate::new(&name, pass.object().spec.cert_manager_spec.clone());
    request.metadata.namespace = Some(namespace.clone());
    let certificate = match pass.apply(request).await {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
            let message =
                format!("Cannot create a Certificate in namespace {namespace}; install cert-manager");
            bail!(Outcome::waiting("CertManagerMissing", message).recheck_after(15 * SOON))
        }
        applied => applied?,
    };
    let ready = certificate
        .status
        .as_ref()
        .and_then(|status| status.conditions.ready(certificate.metadata.generation));
    if ready.is_none_or(|ready| ready.status != "True") {
        let detail = ready.map(|ready| format!(": {}", ready.message)).unwrap_or_default();
        bail!(Outcome::waiting(
            "WaitingForCertificate",
            format!("Waiting for Certificate {namespace}/{name}{detail}")
        ));
    }
    let (secret, field) =
        (certificate.spec.secret_name.unwrap_or_default(), "spec.certManagerSpec.secretName");
    let (chain, version) = read_secret(pass, &namespace, &secret, "tls.crt", field).await??;
    let (key, key_version) = read_secret(pass, &namespace, &secret, "tls.key", field).await??;
    if version != key_version {
        bail!(
            Outcome::waiting("WaitingForCertificate", "The certificate is being renewed").recheck_after(SOON)
        );
    }
    Ok((format!("{}\n", chain.expose_secret()), format!("{}\n", key.expose_secret()).into()))
}

fn remember<'a>(pass: &mut Pass<CustomCertificate>, fingerprints: impl IntoIterator<Item = &'a String>) {
    let list = fingerprints.into_iter().map(String::as_str).collect::<Vec<_>>().join(",");
    pass.object_mut().annotations_mut().insert(INSTALLED.to_owned(), list);
}

/// kubemox kept no record, but copied what it installed into the spec.
fn is_ours(object: &CustomCertificate, installed: &str) -> bool {
    let recorded = object
        .annotations()
        .get(INSTALLED)
        .is_some_and(|list| list.split(',').any(|known| known == installed));
    recorded
        || given(&object.spec.proxmox_cert_spec.certificate).and_then(fingerprint).as_deref()
            == Some(installed)
}

/// Of the first certificate in a PEM text, as Proxmox prints it.
fn fingerprint(pem: &str) -> Option<String> {
    let (body, _) = pem.split_once("-----BEGIN CERTIFICATE-----")?.1.split_once("-----END")?;
    let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
    Some(
        digest(&SHA256, &der).as_ref().iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fingerprint_is_of_the_first_certificate() {
        let block = |body| format!("-----BEGIN CERTIFICATE-----\r\n{body}\r\n-----END CERTIFICATE-----\r\n");
        // The body is "abc", whose SHA-256 is well known.
        assert!(
            super::fingerprint(&(block("YW\r\nJj") + &block("eHl6"))).unwrap().starts_with("BA:78:16:BF:")
        );
        assert_eq!(super::fingerprint("not PEM"), None);
    }

    proptest::proptest! {
        #[test]
        fn neither_wrapping_nor_text_around_it_changes_the_fingerprint(
            body in "([A-Za-z0-9+/]{4}){1,40}", width in 1..80usize, before in "[^-]*", after: String,
        ) {
            let pem = |body: &str| format!("-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----");
            let lines: Vec<_> = body.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
            let plain = super::fingerprint(&pem(&body));
            assert!(plain.is_some());
            assert_eq!(super::fingerprint(&format!("{before}{}{after}", pem(&lines.join("\r\n")))), plain);
        }
    }
}
