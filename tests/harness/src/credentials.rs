//! The certificates, keys and kubeconfigs of a cluster.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// What it takes to reach a cluster as its administrator.
pub(crate) struct Credentials {
    authority: String,
    certificate: String,
    key: String,
}

impl Credentials {
    /// Writes the `ca`, `server` and `admin` pairs and the token signing keys into the state folder.
    pub fn generate(sandbox: &Sandbox, server_names: &[&str]) -> Result<Self> {
        let mut authority = subject("harness-ca", &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
        sandbox.write("ca.crt", authority.pem())?;
        sandbox.write("ca.key", authority.key().serialize_pem())?;

        let issue = |name: &str, mut params: CertificateParams, usage| -> Result<(String, String)> {
            let key = new_key()?;
            params.extended_key_usages.push(usage);
            let certificate = params.signed_by(&key, &authority)?.pem();
            sandbox.write(&format!("{name}.crt"), &certificate)?;
            sandbox.write(&format!("{name}.key"), key.serialize_pem())?;
            Ok((certificate, key.serialize_pem()))
        };
        issue("server", subject("kube-apiserver", server_names)?, ExtendedKeyUsagePurpose::ServerAuth)?;
        let mut admin = subject("admin", &[])?;
        admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let (certificate, key) = issue("admin", admin, ExtendedKeyUsagePurpose::ClientAuth)?;

        let token_key = new_key()?;
        sandbox.write("tokens.key", token_key.serialize_pem())?;
        sandbox.write("tokens.pub", token_key.public_key_pem())?;
        Ok(Self { authority: authority.pem(), certificate, key })
    }

    /// The administrator's kubeconfig for the API server on a loopback port.
    pub fn kubeconfig(&self, port: u16) -> String {
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
        });
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&self.certificate),
            "client-key-data": BASE64_STANDARD.encode(&self.key),
        });
        kubeconfig(&cluster, &user, "default")
    }
}

/// A kubeconfig whose only context is named `harness`.
pub(crate) fn kubeconfig(cluster: &Value, user: &Value, namespace: &str) -> String {
    let context = json!({"cluster": "harness", "user": "harness", "namespace": namespace});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "harness", "cluster": cluster}],
        "users": [{"name": "harness", "user": user}],
        "contexts": [{"name": "harness", "context": context}],
        "current-context": "harness",
    });
    format!("{config:#}\n")
}

/// The API server verifies a client's certificate on every request. With rcgen's default curve, that takes an
/// eighth of its time.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn subject(common_name: &str, other_names: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(other_names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
