//! Calls about backups.

use percent_encoding::percent_decode_str;
use reqwest::Method;
use serde::Deserialize;

use super::{Call, Client, GuestKind, Location, Result, Upid, Vmid, loose, param};

#[derive(Clone, Debug, Deserialize)]
pub struct Backup {
    #[serde(rename = "volid")]
    pub volume: String,
    #[serde(default, deserialize_with = "loose::text")]
    pub notes: Option<String>,
    #[serde(default, deserialize_with = "loose::flag")]
    pub protected: bool,
}

/// The guest that a backup's volume id names, if it is a backup of that kind in a file or on a backup server.
pub fn backed_up_vmid(kind: GuestKind, volume: &str) -> Option<Vmid> {
    let name = volume.split_once(":backup/")?.1;
    let (file, folder) = match kind {
        GuestKind::Container => ("vzdump-lxc-", "ct/"),
        GuestKind::VirtualMachine => ("vzdump-qemu-", "vm/"),
    };
    let (vmid, rest) = match name.strip_prefix(file) {
        Some(name) => name.split_once('-')?,
        None => name.strip_prefix(folder)?.split_once('/')?,
    };
    vmid.parse().ok().filter(|_| !rest.contains('/'))
}

impl Client {
    /// The notes that a guest had when it was backed up.
    pub async fn backup_notes(&self, node: &str, volume: &str) -> Result<String> {
        let path = ["nodes", node, "vzdump", "extractconfig"];
        let config: String = self.get("read_backup", &path, &[param("volume", volume)]).await?;
        let notes = config.lines().filter_map(|line| line.strip_prefix('#'));
        Ok(notes.map(|line| percent_decode_str(line).decode_utf8_lossy()).collect::<Vec<_>>().join("\n"))
    }

    /// The finished backups on a storage, of the guests that the login may back up.
    pub async fn backups(&self, node: &str, storage: &str) -> Result<Vec<Backup>> {
        let path = ["nodes", node, "storage", storage, "content"];
        self.get("list_backups", &path, &[param("content", "backup")]).await
    }

    /// Backs up a guest while it runs. `notes` must hold no `{{` and no backslash.
    pub async fn back_up(&self, at: &Location, storage: &str, notes: &str) -> Result<Option<Upid>> {
        let params = [
            param("vmid", at.vmid),
            param("storage", storage),
            param("mode", "snapshot"),
            param("compress", "zstd"),
            param("notes-template", notes),
            // By default Proxmox would then prune all backups of this VMID by the storage's rules, whoever made them.
            param("remove", 0),
        ];
        let path = ["nodes", &at.node, "vzdump"];
        let reply: String =
            self.call(Call { name: "back_up", method: Method::POST, path: &path, params: &params }).await?;
        // The reply is `OK` if the guest has left the node.
        Ok(Upid::try_from(reply).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_names_one_guest_of_one_kind() {
        for (volume, expected) in [
            ("nas:backup/vzdump-qemu-105-2030_01_01-00_00_00.vma.zst", Some(105)),
            ("pbs:backup/vm/105/2030-01-01T00:00:00Z", Some(105)),
            ("nas:backup/vzdump-lxc-105-2030_01_01-00_00_00.tar.zst", None),
            ("nas:backup/vzdump-qemu-105-/../vzdump-qemu-106-2030_01_01-00_00_00.vma", None),
            ("/var/lib/vz/dump/vzdump-qemu-105-2030_01_01-00_00_00.vma", None),
        ] {
            assert_eq!(backed_up_vmid(GuestKind::VirtualMachine, volume), expected, "{volume}");
        }
    }
}
