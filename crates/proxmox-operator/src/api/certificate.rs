//! The CustomCertificate kind, and as much of cert-manager's Certificate as it needs.

use kube::{CustomResource, KubeSchema};
use reconcile_core::ReportedStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ConnectionRef;

/// Keeps a certificate from cert-manager installed on a Proxmox node.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "CustomCertificate",
    category = "proxmox",
    shortname = "cc",
    status = "CustomCertificateStatus",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Common Name", type_ = "string", json_path = ".spec.certManagerSpec.commonName"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(oldSelf.connectionRef) || has(self.connectionRef)")
    .message("connectionRef cannot be removed once it is set"))]
#[x_kube(validation = Rule::new("!has(oldSelf.nodeName) || (has(self.nodeName) && self.nodeName == oldSelf.nodeName)")
    .message("nodeName cannot be changed; create another object for another node"))]
#[serde(rename_all = "camelCase")]
pub struct CustomCertificateSpec {
    /// The node to install the certificate on. It cannot change.
    pub node_name: Option<String>,
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    /// The Certificate to request from cert-manager. It is created in the operator's namespace, or in this object's if
    /// it has one.
    #[serde(default)]
    #[schemars(!default)]
    pub cert_manager_spec: CertificateSpec,
    /// How to install the certificate on the node.
    #[serde(default)]
    #[schemars(!default)]
    pub proxmox_cert_spec: Installation,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct CustomCertificateStatus {
    /// The SHA-256 fingerprint of the certificate that this object last installed.
    pub fingerprint: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "cert-manager.io",
    version = "v1",
    kind = "Certificate",
    namespaced,
    status = "CertificateStatus"
)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSpec {
    /// The subject's common name.
    pub common_name: Option<String>,
    /// The names that the certificate is valid for.
    pub dns_names: Option<Vec<String>>,
    /// The cert-manager issuer that signs the certificate.
    pub issuer_ref: Option<IssuerRef>,
    /// The Secret that cert-manager writes.
    pub secret_name: Option<String>,
    /// The key's usages, such as `server auth`.
    pub usages: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct IssuerRef {
    /// The issuer's API group.
    pub group: Option<String>,
    /// The issuer's kind, such as `ClusterIssuer`.
    pub kind: Option<String>,
    /// The issuer's name.
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct CertificateStatus {
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    /// Replaces a custom certificate that someone else installed.
    pub force: Option<bool>,
    /// Restarts the node's web proxy after an upload, so that it serves the new certificate at once. The connection
    /// must then trust the issuer.
    pub restart_proxy: Option<bool>,
    /// Has no effect. Use `spec.nodeName`.
    pub node_name: Option<String>,
    /// Has no effect. kubemox stored the installed certificate here.
    pub certificate: Option<String>,
    /// Has no effect. kubemox stored the private key here, so remove it.
    pub private_key: Option<String>,
}
