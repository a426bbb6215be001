//! Decides whether to upload a certificate, and which installed ones are this object's.

use std::fmt;

use kube::ResourceExt;
use reconcile_core::Outcome;

use super::issued::fingerprint;
use crate::api::CustomCertificate;
use crate::problems::{Problems, given};

/// The fingerprints of what we installed or are about to, with commas between them.
pub const INSTALLED: &str = "proxmox.alperen.cloud/installed";

pub struct Upload {
    pub node: String,
    /// Those that count as this object's while the upload is under way.
    pub fingerprints: Vec<String>,
    pub replaces: bool,
    pub restarts_proxy: bool,
}

impl fmt::Display for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "install the certificate on node {}", self.node)
    }
}

/// Returns the node.
pub fn validate(object: &CustomCertificate) -> Result<String, Outcome> {
    let request = &object.spec.cert_manager_spec;
    let mut problems = Problems::default();
    let node = problems.dns_name("spec.nodeName", object.spec.node_name.as_deref().unwrap_or_default());
    problems.require(given(&request.secret_name).is_some(), "spec.certManagerSpec.secretName is missing");
    let has_issuer = request.issuer_ref.as_ref().is_some_and(|issuer| given(&issuer.name).is_some());
    problems.require(has_issuer, "spec.certManagerSpec.issuerRef.name is missing");
    problems.or(node)
}

/// `installed` and `issued` are fingerprints.
pub fn plan(
    object: &CustomCertificate,
    node: &str,
    installed: Option<String>,
    issued: &str,
) -> Result<Option<Upload>, Outcome> {
    if installed.as_deref() == Some(issued) {
        return Ok(None);
    }
    let options = &object.spec.proxmox_cert_spec;
    let replaces = installed.is_some();
    let ours = installed.filter(|installed| own_fingerprints(object).contains(installed));
    if replaces && ours.is_none() && options.force != Some(true) {
        let message = format!(
            "Node {node} has another custom certificate; set spec.proxmoxCertSpec.force to replace it"
        );
        return Err(Outcome::stalled("CertificateNotOwned", message));
    }
    Ok(Some(Upload {
        node: node.to_owned(),
        fingerprints: ours.into_iter().chain([issued.to_owned()]).collect(),
        replaces,
        restarts_proxy: options.restart_proxy == Some(true),
    }))
}

/// Only these are replaced unasked, or removed.
pub fn own_fingerprints(object: &CustomCertificate) -> Vec<String> {
    let recorded = object.annotations().get(INSTALLED).into_iter().flat_map(|list| list.split(','));
    let reported = object.status.as_ref().and_then(|status| status.fingerprint.clone());
    // kubemox kept no record, but copied what it installed into the spec.
    let copied = given(&object.spec.proxmox_cert_spec.certificate).and_then(fingerprint);
    recorded.map(str::to_owned).chain(reported).chain(copied).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_its_own_certificate_is_replaced_unasked() {
        let recorded = json!({"metadata": {"annotations": {INSTALLED: "older,old"}}});
        for (patch, installed, expected) in [
            (json!({}), Some("new"), Ok(None)),
            (json!({}), None, Ok(Some("new"))),
            (json!({}), Some("old"), Err("CertificateNotOwned")),
            (json!({"spec": {"proxmoxCertSpec": {"force": true}}}), Some("old"), Ok(Some("new"))),
            (recorded.clone(), Some("old"), Ok(Some("old,new"))),
            (recorded, Some("foreign"), Err("CertificateNotOwned")),
            (json!({"status": {"fingerprint": "old"}}), Some("old"), Ok(Some("old,new"))),
        ] {
            let mut object = json!({"metadata": {}, "spec": {}});
            json_patch::merge(&mut object, &patch);
            let planned =
                plan(&serde_json::from_value(object).unwrap(), "n", installed.map(Into::into), "new");
            let recorded = planned.map(|upload| Some(upload?.fingerprints.join(",")));
            assert_eq!(recorded.as_ref().map(Option::as_deref).map_err(Outcome::reason), expected, "{patch}");
        }
    }
}
