//! A VirtualMachineTemplate as a guest. Its image is downloaded by a StorageDownloadURL that it owns.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Gauges, Outcome, Pass, Readiness, async_trait};

use crate::api::{
    GuestOptions, HighAvailability, Nic, StorageDownloadURL, StorageDownloadURLSpec, VirtualMachineTemplate,
};
use crate::connection::Proxmox;
use crate::guest::{
    self, Basics, Disk, GuestObject, IMAGE_FIELD, Password, Slot, Source, StatusFields, Wanted,
};
use crate::problems::Problems;
use crate::pve::GuestKind;
use crate::settings::Settings;
use crate::{download, metrics, scope, virtual_machine};

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    guest::controller::<VirtualMachineTemplate>(
        proxmox,
        "virtualmachinetemplate.proxmox.alperen.cloud/finalizer",
    )
}

#[async_trait]
impl GuestObject for VirtualMachineTemplate {
    const KIND: GuestKind = GuestKind::VirtualMachine;
    const IS_TEMPLATE: bool = true;

    fn basics(&self) -> Basics<'_> {
        let spec = &self.spec;
        let status = self.status.as_ref().and_then(|status| status.guest.as_ref());
        Basics {
            name: &spec.name,
            connection: &spec.connection_ref,
            protected: spec.deletion_protection,
            pool: None,
            shutdown_timeout: None,
            status,
        }
    }

    fn status_mut(&mut self) -> StatusFields<'_> {
        let status = self.status.get_or_insert_default();
        StatusFields {
            guest: &mut status.guest,
            last_observed: &mut status.last_observed,
            record: &mut status.record,
        }
    }

    async fn wanted(pass: &mut Pass<Self>, settings: &Settings) -> Result<Wanted> {
        let cloud_init = pass.object().spec.cloud_init_config.clone();
        let password = guest::read_password(pass, "spec.cloudInitConfig", cloud_init.as_ref()).await?;
        let mut wanted = validate(pass.object(), password)?;
        wanted.first_tag = Some(settings.virtual_machine_template_tag.clone()).filter(|tag| !tag.is_empty());
        let mut image = image_of(pass.object());
        image.metadata.namespace = scope::namespace_for_child::<StorageDownloadURL, Self>(pass).await?;
        let image = pass.apply(image).await?;
        if let Source::CloudImage { wait, .. } = &mut wanted.source {
            // A dry run makes no download to wait for.
            *wait = wait_for(&image).filter(|_| image.uid().is_some());
        }
        Ok(wanted)
    }

    fn measure(templates: impl Iterator<Item = Self>, gauges: &mut Gauges) {
        metrics::describe(gauges, "virtual_machine_template", templates, |template| {
            let hardware = template.spec.virtual_machine_config.clone().unwrap_or_default();
            [("cpu_cores", Some(hardware.cores)), ("memory", Some(hardware.memory))]
        });
    }
}

fn validate(template: &VirtualMachineTemplate, password: Option<Password>) -> Result<Wanted, Outcome> {
    let spec = &template.spec;
    let mut problems = Problems::default();
    let at = "spec.virtualMachineConfig";
    let mut wanted = template.wanted_basics("spec.node", &spec.node, &[], &mut problems);
    wanted.options(spec.vmid, &options_of(template), &mut problems);
    let hardware = spec.virtual_machine_config.clone().unwrap_or_default();
    let amounts = [hardware.sockets, hardware.cores, hardware.memory].map(Some);
    virtual_machine::processors(&mut wanted, at, amounts, "sockets", &mut problems);
    let network =
        Nic { model: hardware.network.model, bridge: hardware.network.bridge, vlan: None, mtu: None };
    wanted.device("net0".to_owned(), virtual_machine::nic(&format!("{at}.network"), &network, &mut problems));

    let image = image_of(template).spec.download;
    download::check("spec.imageConfig", &image, &mut problems);
    let storage = problems.id(&format!("{at}.storage"), &hardware.storage);
    wanted.disks.push(Disk::new(
        Slot::Option("scsi0".to_owned()),
        Some(storage.clone()),
        None,
        String::new(),
    ));
    wanted.fix(IMAGE_FIELD, &format!("{} {}", image.volume(), image.url));
    wanted.source = Source::CloudImage { volume: image.volume(), storage, wait: None };
    // A cloud image is of no use without the drive, even where only its clones get settings.
    wanted.needs_cloud_init_drive = true;
    if let Some(config) = &spec.cloud_init_config {
        wanted.cloud_init("spec.cloudInitConfig", config, password, &mut problems);
    }
    wanted.additional_config(&spec.additional_config, &mut problems);
    problems.or(wanted)
}

/// Proxmox reads a template's disk only on the node that has its configuration, even from shared storage. HA moves
/// that away from a failed node, but leaves a stopped guest on one in maintenance, so the template migrates too.
fn options_of(template: &VirtualMachineTemplate) -> GuestOptions {
    if template.spec.high_availability != Some(true) {
        return GuestOptions::default();
    }
    GuestOptions {
        high_availability: Some(HighAvailability { failback: Some(true), ..HighAvailability::default() }),
        allow_migration: Some(true),
        ..GuestOptions::default()
    }
}

fn image_of(template: &VirtualMachineTemplate) -> StorageDownloadURL {
    let mut download = template.spec.image_config.clone();
    // As in kubemox, whose CRD also admits vztmpl here.
    if download.content != "import" {
        download.content = "iso".to_owned();
    }
    let spec = StorageDownloadURLSpec { connection_ref: template.spec.connection_ref.clone(), download };
    StorageDownloadURL::new(&format!("{}-image", template.name_any()), spec)
}

fn wait_for(image: &StorageDownloadURL) -> Option<Outcome> {
    let readiness = image.status.as_ref().map(|status| status.reported.readiness(image.metadata.generation));
    let detail = match readiness.unwrap_or_default() {
        Readiness::Ready { .. } => return None,
        Readiness::NotReady { message, .. } => format!(": {message}"),
        Readiness::Unreported => String::new(),
    };
    Some(Outcome::waiting(
        "WaitingForImage",
        format!("Waiting for StorageDownloadURL {}{detail}", image.name_any()),
    ))
}
