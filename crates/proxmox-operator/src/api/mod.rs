//! The kinds of `proxmox.alperen.cloud`.

mod certificate;
mod cloud_init;
mod connection;
mod container;
mod download;
mod guest;
mod set;
mod snapshot;
mod snapshot_policy;
mod template;
mod virtual_machine;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::crd;
use serde::Deserialize;

pub use self::certificate::{Certificate, CustomCertificate};
pub use self::cloud_init::{CloudInit, IpConfig};
pub use self::connection::{ProxmoxConnection, ProxmoxConnectionSpec, SecretKey};
pub use self::container::{Container, Image, Network};
pub use self::download::{Download, StorageDownloadURL, StorageDownloadURLSpec};
pub use self::guest::{ConnectionRef, GuestOptions, GuestStatus, PowerState, RebootPolicy};
pub use self::set::{PciMode, VirtualMachineSet, VirtualMachineSetStatus};
pub use self::snapshot::{VirtualMachineSnapshot, VirtualMachineSnapshotSpec};
pub use self::snapshot_policy::VirtualMachineSnapshotPolicy;
pub use self::template::VirtualMachineTemplate;
pub use self::virtual_machine::{Hardware, PciDevice, PciKind, VirtualMachine, VirtualMachineSpec};

/// kubemox's Container was namespaced before v0.3.0, and an installed CRD cannot change its scope.
pub fn crds(container_scope: &str) -> Result<Vec<CustomResourceDefinition>> {
    let mut container = crd::<Container>()?;
    container.spec.scope = container_scope.to_owned();
    Ok(vec![
        container,
        crd::<CustomCertificate>()?,
        crd::<ProxmoxConnection>()?,
        crd::<StorageDownloadURL>()?,
        crd::<VirtualMachine>()?,
        crd::<VirtualMachineSet>()?,
        crd::<VirtualMachineSnapshot>()?,
        crd::<VirtualMachineSnapshotPolicy>()?,
        crd::<VirtualMachineTemplate>()?,
    ])
}

/// Another object's conditions, for reading only.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<k8s_openapi::jiff::Timestamp>,
    observed_generation: Option<i64>,
}

impl Conditions {
    /// The Ready condition, unless it describes an earlier generation.
    pub fn ready(&self, generation: Option<i64>) -> Option<&Condition> {
        self.current("Ready", generation)
    }

    /// A condition, unless it describes an earlier generation.
    pub fn current(&self, kind: &str, generation: Option<i64>) -> Option<&Condition> {
        let current = |condition: &&Condition| {
            condition.observed_generation.is_none() || condition.observed_generation == generation
        };
        self.0.iter().find(|condition| condition.r#type == kind).filter(current)
    }
}

fn yes() -> bool {
    true
}
