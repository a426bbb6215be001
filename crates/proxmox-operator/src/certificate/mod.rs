//! Reconciles a CustomCertificate: asks cert-manager for it, and uploads it whenever the node has another one.

mod issued;
mod plan;

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::ResourceExt;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use self::issued::Issued;
use self::plan::{INSTALLED, Upload};
use crate::api::CustomCertificate;
use crate::connection::Proxmox;
use crate::policy::Policy;
use crate::problems::{ensure_readable, given};
use crate::pve::Client;
use crate::task::explain;
use crate::{deletion, metrics};

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Certificates(proxmox.clone()))
        .finalizer("customcertificate.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
        .transient_conditions(&["Deleting"])
}

struct Certificates(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Certificates {
    type Object = CustomCertificate;

    async fn reconcile(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        explain(self.install(pass).await)
    }

    async fn cleanup(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        pass.set_condition("Deleting", true, "Deleting", "The object is being deleted");
        explain(self.remove(pass).await)
    }

    fn mode(&self, object: &CustomCertificate) -> Result<Mode, String> {
        Policy::mode_without_guest(object)
    }

    fn measure(&self, objects: impl Iterator<Item = CustomCertificate>, gauges: &mut Gauges) {
        metrics::count(gauges, "custom_certificate", objects.count());
    }
}

impl Certificates {
    async fn install(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        let node = plan::validate(pass.object())?;
        warn_of_unused_fields(pass, &node);
        let issued = match issued::request(pass).await? {
            Ok(issued) => issued,
            Err(waiting) => return Ok(waiting),
        };
        let session = self.0.sessions.resolve(pass, pass.object().spec.connection_ref.clone()).await?;
        let installed = installed_on(&session.client, &node).await?;

        match plan::plan(pass.object(), &node, installed, &issued.fingerprint)? {
            Some(upload) if pass.approve_one(&upload) => act(pass, &session.client, upload, &issued).await?,
            Some(_) => {}
            None => record(pass, &issued.fingerprint),
        }
        Ok(Outcome::ready("Available", format!("Node {node} has the certificate {}", issued.fingerprint)))
    }

    async fn remove(&self, pass: &mut Pass<CustomCertificate>) -> Result<Outcome> {
        ensure_readable(pass, &["spec.connectionRef", "spec.nodeName"])?;
        let object = pass.object().clone();
        let ours = plan::own_fingerprints(&object);
        let Some(node) = given(&object.spec.node_name).filter(|_| !ours.is_empty()) else {
            return Ok(Outcome::ready("Deleted", "This object installed no certificate"));
        };
        let connection = object.spec.connection_ref.clone();
        if let Some(objection) = deletion::objection(pass, connection.as_ref(), "node's certificate").await? {
            return Ok(objection);
        }
        let session = self.0.sessions.resolve(pass, connection).await?;
        let is_ours = installed_on(&session.client, node).await?.is_some_and(|it| ours.contains(&it));
        if is_ours && pass.approve_one(format!("remove the certificate from node {node}")) {
            pass.confirm().await?;
            session.client.delete_certificate(node).await.context("Removing the certificate")?;
        }
        Ok(Outcome::ready("Deleted", format!("Node {node} no longer has this object's certificate")))
    }
}

async fn installed_on(client: &Client, node: &str) -> Result<Option<String>> {
    client.custom_certificate(node).await.with_context(|| format!("Reading the certificate of node {node}"))
}

async fn act(
    pass: &mut Pass<CustomCertificate>,
    client: &Client,
    upload: Upload,
    issued: &Issued,
) -> Result<()> {
    // After a crash the node may have either, and both must then count as ours.
    pass.object_mut().annotations_mut().insert(INSTALLED.to_owned(), upload.fingerprints.join(","));
    pass.checkpoint().await?;
    client
        .upload_certificate(&upload.node, &issued.chain, &issued.key, upload.replaces, upload.restarts_proxy)
        .await
        .context("Uploading the certificate")?;
    record(pass, &issued.fingerprint);
    pass.event(
        "Uploaded",
        format!("Installed the certificate {} on node {}", issued.fingerprint, upload.node),
    );
    Ok(())
}

/// `kubectl replace` drops the annotation and a restore drops status, so it takes both.
fn record(pass: &mut Pass<CustomCertificate>, fingerprint: &str) {
    let object = pass.object_mut();
    object.annotations_mut().insert(INSTALLED.to_owned(), fingerprint.to_owned());
    object.status.get_or_insert_default().fingerprint = Some(fingerprint.to_owned());
}

fn warn_of_unused_fields(pass: &mut Pass<CustomCertificate>, node: &str) {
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
}
