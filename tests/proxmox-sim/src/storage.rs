//! Storages and the volumes on them.

use std::collections::BTreeMap;

use crate::error::{Error, Result, fail_if};
use crate::property::{self, GIB, Properties};

/// What a storage can hold, and whether nodes share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StorageKind {
    /// Template files, separate on each node, like `local`.
    Directory,
    /// Disks, separate on each node, like `local-lvm`.
    LvmThin,
    /// Template files and disks, seen by all nodes.
    Nfs,
}

impl StorageKind {
    pub(crate) fn api_name(self) -> &'static str {
        match self {
            Self::Directory => "dir",
            Self::LvmThin => "lvmthin",
            Self::Nfs => "nfs",
        }
    }

    pub(crate) fn content(self) -> &'static [&'static str] {
        match self {
            Self::Directory => &["backup", "vztmpl", "iso"],
            Self::LvmThin => &["images", "rootdir"],
            Self::Nfs => &["images", "rootdir", "vztmpl", "iso"],
        }
    }
}

/// A disk or a template file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Such as `local-lvm:vm-100-disk-0` or `local:vztmpl/nginx-alpine.tar`.
    pub volid: String,
    /// The node that has it, or `None` on a shared storage.
    pub node: Option<String>,
    /// Its size in bytes.
    pub size: u64,
    /// The guest that owns this disk. A template file has none.
    pub vmid: Option<u32>,
    /// The OCI reference that a file was pulled from, or the disk that a linked clone depends on.
    pub origin: Option<String>,
}

impl Volume {
    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.node.as_ref().is_none_or(|own| own == node)
    }
}

#[derive(Default)]
pub struct Storages {
    pub kinds: BTreeMap<String, StorageKind>,
    pub volumes: Vec<Volume>,
}

impl Storages {
    pub fn kind(&self, storage: &str) -> Result<StorageKind> {
        self.kinds
            .get(storage)
            .copied()
            .ok_or_else(|| Error::failed(format!("storage '{storage}' does not exist")))
    }

    pub fn holds(&self, storage: &str, content: &str) -> Result<bool> {
        Ok(self.kind(storage)?.content().contains(&content))
    }

    pub fn find(&mut self, node: &str, volid: &str) -> Result<&mut Volume> {
        let volume = self.volumes.iter_mut().find(|volume| volume.volid == volid && volume.is_on(node));
        volume.ok_or_else(|| Error::failed(format!("volume '{volid}' does not exist")))
    }

    /// Adds a volume, in the place of any with the same id.
    pub fn put(
        &mut self,
        node: &str,
        volid: &str,
        size: u64,
        vmid: Option<u32>,
        origin: Option<String>,
    ) -> Result {
        let is_local = self.kind(storage_of(volid)?)? != StorageKind::Nfs;
        self.free(node, volid);
        self.volumes.push(Volume {
            volid: volid.into(),
            node: is_local.then(|| node.into()),
            size,
            vmid,
            origin,
        });
        Ok(())
    }

    pub fn free(&mut self, node: &str, volid: &str) {
        self.volumes.retain(|volume| volume.volid != volid || !volume.is_on(node));
    }

    /// Makes a disk for a guest and returns its id.
    pub fn allocate(&mut self, node: &str, storage: &str, vmid: u32, size: u64) -> Result<String> {
        fail_if!(
            !self.holds(storage, "rootdir")?,
            "storage '{storage}' does not support container directories"
        );
        let index = self.volumes.iter().filter(|volume| volume.vmid == Some(vmid)).count();
        let volid = match self.kind(storage)? {
            StorageKind::LvmThin => format!("{storage}:vm-{vmid}-disk-{index}"),
            _ => format!("{storage}:{vmid}/vm-{vmid}-disk-{index}.raw"),
        };
        self.put(node, &volid, size, Some(vmid), None)?;
        Ok(volid)
    }

    /// Turns `<storage>:<GiB>` into a new disk. Any other value is only put in PVE's order.
    pub fn provide(&mut self, node: &str, vmid: u32, value: &str) -> Result<String> {
        let disk = Properties::parse(value);
        let request = disk
            .volume()
            .split_once(':')
            .and_then(|(storage, gib)| Some((storage, gib.parse::<f64>().ok()?)));
        let Some((storage, gib)) = request else { return Ok(disk.to_string()) };
        let size = (gib * GIB as f64) as u64;
        fail_if!(size == 0, "unable to create a disk of size 0 on storage '{storage}'");
        let volid = self.allocate(node, storage, vmid, size)?;
        Ok(disk.with("volume", volid).with("size", property::format_size(size)).to_string())
    }
}

pub fn storage_of(volid: &str) -> Result<&str> {
    let storage = volid.split_once(':').map(|(storage, _)| storage);
    storage.ok_or_else(|| Error::failed(format!("unable to parse volume ID '{volid}'")))
}
