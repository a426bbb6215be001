//! The kinds of `proxmox.alperen.cloud`.

mod backup_policy;
mod certificate;
mod cloud_init;
mod connection;
mod container;
mod download;
mod guest;
mod set;
mod size;
mod snapshot;
mod snapshot_policy;
mod template;
mod virtual_machine;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::crd;

pub use self::backup_policy::GuestBackupPolicy;
pub use self::certificate::{Certificate, CustomCertificate};
pub use self::cloud_init::{CloudInit, IpConfig, PasswordFrom};
pub use self::connection::{ProxmoxConnection, ProxmoxConnectionSpec, SecretKey};
pub use self::container::{Container, Image, Network, Variable};
pub use self::download::{Download, StorageDownloadURL, StorageDownloadURLSpec};
pub use self::guest::{
    ConnectionRef, GuestOptions, GuestStatus, HighAvailability, PowerState, RebootPolicy, Rollback,
};
pub use self::set::{AddressRange, PciMode, VirtualMachineSet, VirtualMachineSetStatus};
pub use self::snapshot::{GuestObjectKind, VirtualMachineSnapshot, VirtualMachineSnapshotSpec};
pub use self::snapshot_policy::VirtualMachineSnapshotPolicy;
pub use self::template::VirtualMachineTemplate;
pub use self::virtual_machine::{
    CloneMode, Disk as MachineDisk, Hardware, Nic, PciDevice, PciKind, VirtualMachine, VirtualMachineSpec,
};

/// An installed CRD cannot change its scope, and kubemox has shipped these kinds in both.
pub fn crds(container_scope: &str, scope: &str) -> Result<Vec<CustomResourceDefinition>> {
    let scoped = |scope: &str, mut crd: CustomResourceDefinition| {
        crd.spec.scope = scope.to_owned();
        crd
    };
    Ok(vec![
        scoped(container_scope, crd::<Container>()?),
        scoped(scope, crd::<CustomCertificate>()?),
        crd::<GuestBackupPolicy>()?,
        crd::<ProxmoxConnection>()?,
        scoped(scope, crd::<StorageDownloadURL>()?),
        scoped(scope, crd::<VirtualMachine>()?),
        scoped(scope, crd::<VirtualMachineSet>()?),
        crd::<VirtualMachineSnapshot>()?,
        crd::<VirtualMachineSnapshotPolicy>()?,
        scoped(scope, crd::<VirtualMachineTemplate>()?),
    ])
}

fn yes() -> bool {
    true
}
