//! The certificate that cert-manager issues.

use std::time::Duration;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass, Readiness, SecretData, SecretRef};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;

use crate::api::{Certificate, CustomCertificate};
use crate::{api_error, secrets};

pub struct Issued {
    pub chain: String,
    pub key: SecretString,
    pub fingerprint: String,
}

/// Asks for the certificate. The inner error says what it is waiting for.
pub async fn request(pass: &mut Pass<CustomCertificate>) -> Result<Result<Issued, Outcome>> {
    let name = pass.object().name_any();
    let namespace = pass.object().namespace().unwrap_or_else(|| pass.operator_namespace());
    let mut request = Certificate::new(&name, pass.object().spec.cert_manager_spec.clone());
    request.metadata.namespace = Some(namespace.clone());
    let certificate = match pass.apply(request).await {
        Err(error) if api_error::is_not_served(&error) => {
            let message =
                format!("Cannot create a Certificate in namespace {namespace}; install cert-manager");
            return Ok(Err(
                Outcome::waiting("CertManagerMissing", message).recheck_after(Duration::from_secs(30))
            ));
        }
        Err(error) if api_error::is_forbidden(&error) && pass.object().namespace().is_some() => {
            let cure = format!("Add {namespace} to the chart's value certificateNamespaces");
            return Err(error.context(cure));
        }
        applied => applied?,
    };
    let generation = certificate.metadata.generation;
    let readiness =
        certificate.status.map(|status| status.reported.readiness(generation)).unwrap_or_default();
    if !readiness.is_ready() {
        let mut message = format!("Waiting for Certificate {namespace}/{name}");
        if let Readiness::NotReady { message: detail, .. } = readiness {
            message += &format!(": {detail}");
        }
        return Ok(Err(Outcome::waiting("WaitingForCertificate", message)));
    }
    let name = certificate.spec.secret_name.unwrap_or_default();
    let reference = SecretRef { namespace: None, name: &name, field: "spec.certManagerSpec.secretName" };
    Ok(secrets::read(pass, reference).await?.and_then(|secret| read(&secret)))
}

fn read(secret: &SecretData) -> Result<Issued, Outcome> {
    let pem = |key| Ok(format!("{}\n", String::from_utf8_lossy(secret.bytes(key)?).trim_end()));
    let chain = pem("tls.crt")?;
    let fingerprint = fingerprint(&chain).ok_or_else(|| {
        Outcome::waiting("WaitingForCertificate", "The Secret's tls.crt holds no PEM certificate")
    })?;
    pem("tls.key").map(|key| Issued { chain, key: key.into(), fingerprint })
}

/// Of the first certificate in a PEM text, as Proxmox prints it.
pub fn fingerprint(pem: &str) -> Option<String> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let bytes: Vec<_> =
        digest(&SHA256, &certificate).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    Some(bytes.join(":"))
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
}
