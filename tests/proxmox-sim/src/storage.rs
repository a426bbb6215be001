//! Storages and the volumes on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result, fail_if};
use crate::params::is_match;
use crate::property::{self, GIB, Properties};
use crate::{Config, GuestKind};

/// What a storage can hold, and whether nodes share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StorageKind {
    /// Template files, separate on each node, like `local`.
    Directory,
    /// Disks, separate on each node, like `local-lvm`.
    LvmThin,
    /// Template files and disks, seen by all nodes.
    Nfs,
    /// Disks, separate on each node, like `local-zfs`.
    Zfs,
}

impl StorageKind {
    pub(crate) fn api_name(self) -> &'static str {
        match self {
            Self::Directory => "dir",
            Self::LvmThin => "lvmthin",
            Self::Nfs => "nfs",
            Self::Zfs => "zfspool",
        }
    }

    fn content(self) -> &'static [&'static str] {
        match self {
            Self::Directory => &["backup", "vztmpl", "iso"],
            Self::LvmThin | Self::Zfs => &["images", "rootdir"],
            Self::Nfs => &["images", "rootdir", "vztmpl", "iso"],
        }
    }
}

/// A disk or a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Such as `local-lvm:vm-100-disk-0` or `local:vztmpl/nginx-alpine.tar`.
    pub volid: String,
    /// The node that has it, or `None` on a shared storage.
    pub node: Option<String>,
    /// Its size in bytes.
    pub size: u64,
    /// The guest that owns this disk. A file has none.
    pub vmid: Option<u32>,
    /// A file's URL or OCI reference; or what a disk was imported or unpacked from, or as a linked clone depends on.
    pub origin: Option<String>,
    pub(crate) data: Data,
}

/// The bytes of a file, or what a test wrote to a disk.
pub type Data = Arc<[u8]>;

impl Volume {
    /// Makes this volume the same disk as `old`, under its own name.
    pub(crate) fn take_over(&mut self, old: &Self) {
        self.origin = old.origin.clone();
        self.data = old.data.clone();
    }

    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.node.as_ref().is_none_or(|own| own == node)
    }
}

/// What a backup's archive holds, and what Proxmox keeps beside it.
#[derive(Clone)]
pub struct BackupInfo {
    pub kind: GuestKind,
    pub vmid: u32,
    pub config: Config,
    /// By the volume ids in `config`.
    pub disks: BTreeMap<String, Volume>,
    pub time: u64,
    pub notes: Option<String>,
    pub protected: bool,
}

#[derive(Default)]
pub struct Storages {
    pub kinds: BTreeMap<String, StorageKind>,
    /// The content types that were enabled besides those of a storage's kind.
    pub further_content: BTreeMap<String, Vec<String>>,
    pub volumes: Vec<Volume>,
    /// By volume id.
    pub backups: BTreeMap<String, BackupInfo>,
    /// Each storage's own retention: how many backups of a VMID it keeps.
    pub backup_limits: BTreeMap<String, usize>,
}

impl Storages {
    pub fn kind(&self, storage: &str) -> Result<StorageKind> {
        self.kinds
            .get(storage)
            .copied()
            .ok_or_else(|| Error::failed(format!("storage '{storage}' does not exist")))
    }

    pub fn content(&self, storage: &str) -> Vec<&str> {
        let usual = self.kinds.get(storage).into_iter().flat_map(|kind| kind.content()).copied();
        usual.chain(self.further_content.get(storage).into_iter().flatten().map(String::as_str)).collect()
    }

    pub fn holds(&self, storage: &str, content: &str) -> Result<bool> {
        self.kind(storage)?;
        Ok(self.content(storage).contains(&content))
    }

    /// The folder of a storage that is made of files.
    pub fn root(&self, storage: &str) -> Option<String> {
        match self.kinds.get(storage)? {
            StorageKind::LvmThin | StorageKind::Zfs => None,
            _ if storage == "local" => Some("/var/lib/vz".to_owned()),
            _ => Some(format!("/mnt/pve/{storage}")),
        }
    }

    /// Where a file lies on its node.
    pub fn path(&self, volid: &str) -> Option<String> {
        let (storage, name) = volid.split_once(':')?;
        let (content, file) = name.split_once('/')?;
        let folder = match content {
            "iso" => "template/iso".to_owned(),
            "vztmpl" => "template/cache".to_owned(),
            "import" | "snippets" => content.to_owned(),
            vmid => format!("images/{vmid}"),
        };
        Some(format!("{}/{folder}/{file}", self.root(storage)?))
    }

    /// The content type that a volume's name implies, whether or not the volume exists.
    pub fn content_of(&self, volid: &str) -> Result<&'static str> {
        let storage = storage_of(volid)?;
        let name = &volid[storage.len() + 1..];
        if matches!(self.kind(storage)?, StorageKind::LvmThin | StorageKind::Zfs) {
            fail_if!(!is_match(r"(vm|base)-\d+-\S+", name), "unable to parse lvm volume name '{name}'");
            return Ok("images");
        }
        let patterns = [
            ("images", r"\d+/\S+"),
            ("iso", r"iso/[^/]+\.(?i:iso|img)"),
            ("vztmpl", r"vztmpl/[^/]+\.(?i:tar(\.(gz|xz|zst|bz2))?)"),
            ("import", r"import/[\w.+=-]+\.(ova|ovf|qcow2|raw|vmdk)"),
            ("backup", r"backup/[^/]+\.(tar|vma)(\.(gz|lzo|zst))?"),
            ("snippets", "snippets/[^/]+"),
        ];
        let found = patterns.into_iter().find(|(_, pattern)| is_match(pattern, name));
        let unknown = || Error::failed(format!("unable to parse directory volume name '{name}'"));
        found.map(|(content, _)| content).ok_or_else(unknown)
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
            data: Data::default(),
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
        let name = self.free_disk_name(storage, vmid);
        self.allocate_named(node, storage, vmid, (&name, "raw"), size)
    }

    pub fn free_disk_name(&self, storage: &str, vmid: u32) -> String {
        let own = self.volumes.iter().filter(|volume| volume.vmid == Some(vmid));
        let own: Vec<_> =
            own.filter(|volume| storage_of(&volume.volid).is_ok_and(|on| on == storage)).collect();
        let is_taken = |index: &usize| {
            let mut stems = own.iter().flat_map(|volume| volume.volid.split('.'));
            stems.any(|stem| stem.ends_with(&format!("-{vmid}-disk-{index}")))
        };
        format!("vm-{vmid}-disk-{}", (0..own.len()).find(|index| !is_taken(index)).unwrap_or(own.len()))
    }

    /// Makes a disk with this name and, on a storage of files, this format. Returns its id.
    pub fn allocate_named(
        &mut self,
        node: &str,
        storage: &str,
        vmid: u32,
        (name, format): (&str, &str),
        size: u64,
    ) -> Result<String> {
        let volid = match self.kind(storage)? {
            StorageKind::LvmThin | StorageKind::Zfs => format!("{storage}:{name}"),
            _ => format!("{storage}:{vmid}/{name}.{format}"),
        };
        fail_if!(self.find(node, &volid).is_ok(), "disk image '{volid}' already exists");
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

/// The guest that a disk's name says it belongs to.
pub fn owner_of(volid: &str) -> Option<u32> {
    let name = volid.rsplit([':', '/']).next().filter(|_| !volid.contains(":iso/"))?;
    name.strip_prefix("vm-").or(name.strip_prefix("base-"))?.split('-').next()?.parse().ok()
}

pub fn format_of(volid: &str) -> &str {
    ["qcow2", "vmdk"].into_iter().find(|format| volid.ends_with(format)).unwrap_or("raw")
}
