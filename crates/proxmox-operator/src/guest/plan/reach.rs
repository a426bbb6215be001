//! Keeps the author of an object to the object's own guest.
//!
//! The connection's login can usually reach much more. What else an object may use is listed in an annotation, which
//! the chart's admission policy lets only those set who may edit the connection.

use crate::guest::user_data::owner_of_iso;
use crate::guest::wanted::{MAY_USE, Setting, Wanted};
use crate::pve::{Properties, Vmid, is_disk, is_numbered};

/// Why an option may not have this value. `own` is the guest's VMID, once it has one.
pub fn refusal(
    wanted: &Wanted,
    option: &str,
    value: &str,
    own: Option<Vmid>,
    is_root_login: bool,
) -> Option<String> {
    // The policy itself guards the list pciDevices.
    if matches!(wanted.settings.get(option), Some(Setting::Keys { .. })) {
        return None;
    }
    let own = own.map(|vmid| vmid.to_string());
    let needed = reached(option, value, is_root_login).into_iter().filter(|item| Some(item) != own.as_ref());
    let missing: Vec<_> = needed.filter(|item| !wanted.may_use.contains(item)).collect();
    (!missing.is_empty())
        .then(|| format!("{option} uses what is not this guest's own; {}", cure(wanted, &missing)))
}

pub fn cure(wanted: &Wanted, missing: &[String]) -> String {
    let all: Vec<_> = wanted.may_use.iter().chain(missing).map(String::as_str).collect();
    format!("someone who may edit the connection must set the annotation {MAY_USE}={}", all.join(","))
}

fn reached(option: &str, value: &str, is_root_login: bool) -> Vec<String> {
    let properties = Properties::parse(value);
    if is_disk(option) || is_numbered(option, "unused") || matches!(option, "cdrom" | "vmstate") {
        let reach = |(key, volume): (Option<&str>, &str)| match key.map(str::trim) {
            Some("import-from") if is_of_template(volume) => None,
            None | Some("file" | "volume" | "import-from") => reached_by_volume(volume.trim()),
            Some(_) => None,
        };
        return properties.items().filter_map(reach).collect();
    }
    let names_device = properties
        .items()
        .any(|(key, item)| matches!(key, None | Some("host" | "romfile")) && item != "spice");
    let needs_root = match option {
        _ if is_numbered(option, "virtiofs") => return vec!["host".to_owned()],
        "args" | "hookscript" | "ivshmem" => true,
        _ if is_numbered(option, "hostpci") || is_numbered(option, "usb") => names_device,
        _ => (is_numbered(option, "serial") || is_numbered(option, "parallel")) && value != "socket",
    };
    // Proxmox refuses these to any other login by itself.
    Vec::from_iter((needs_root && is_root_login).then(|| "host".to_owned()))
}

fn reached_by_volume(volume: &str) -> Option<String> {
    if let Some(owner) = owner_of_iso(volume).filter(|_| !volume.starts_with('/') && !volume.contains("..")) {
        return Some(owner.to_string());
    }
    let name = volume.split_once(':').filter(|(storage, _)| !storage.contains('/')).map(|(_, name)| name);
    let is_shared_file = |name: &str| matches!(name.split_once('/'), Some(("iso" | "import", _)));
    match name {
        None if volume == "none" => None,
        Some(name)
            if !name.contains("..")
                && (name == "cloudinit" || name.parse::<f64>().is_ok() || is_shared_file(name)) =>
        {
            None
        }
        name => {
            Some(name.and_then(owner_of_volume).map_or_else(|| "host".to_owned(), |vmid| vmid.to_string()))
        }
    }
}

/// A linked clone's name has its base first, and a file's name has its guest's folder first.
fn owner_of_volume(name: &str) -> Option<Vmid> {
    let mut parts = name.rsplit('/').take_while(|_| !name.contains(".."));
    let file = parts.next()?;
    let by_name = || {
        ["vm-", "base-", "subvol-", "basevol-"].iter().find_map(|it| file.strip_prefix(it))?.split('-').next()
    };
    parts.next().and_then(|folder| folder.parse().ok()).or_else(|| by_name()?.parse().ok())
}

fn is_of_template(volume: &str) -> bool {
    !volume.contains("..")
        && !volume.starts_with('/')
        && volume.rsplit([':', '/']).next().is_some_and(|file| file.starts_with("base-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lies_outside_the_guest_is_named() {
        for (option, value, expected) in [
            ("scsi1", "lvm:32,discard=on", ""),
            ("ide2", "local:iso/a.iso,media=cdrom", ""),
            ("ide2", "nas:iso/cidata-105-0123456789ab.iso,media=cdrom", "105"),
            ("scsi1", "lvm:0,import-from=nas:iso/cidata-105-0123456789ab.iso", "105"),
            ("ide2", "none,media=cdrom", ""),
            ("ide0", "lvm:cloudinit", ""),
            ("scsi0", "lvm:0,import-from=local:import/a.qcow2", ""),
            ("scsi0", "lvm:0,import-from=lvm:base-9000-disk-0", ""),
            ("scsi0", "lvm:0,import-from=lvm:vm-105-disk-0", "105"),
            ("scsi0", "lvm:0,import-from=zfs:base-9000-disk-0/vm-105-disk-0", "105"),
            ("scsi1", "lvm:base-9000-disk-0", "9000"),
            ("scsi1", "cache=none,file=nfs:105/vm-100-disk-0.qcow2", "105"),
            ("cdrom", "lvm:vm-105-cloudinit", "105"),
            ("unused0", "zfs:subvol-105-disk-1", "105"),
            ("scsi1", "local:iso/../../images/105/a.raw", "host"),
            ("scsi1", "/dev/disk/by-path/pci-0000:00", "host"),
            ("scsi1", "san:0.0.1.scsi-36001", "host"),
            ("ide2", "cdrom,media=cdrom", "host"),
            ("args", "-drive file=/dev/sda", "host"),
            ("hostpci0", "0000:03:00,pcie=1", "host"),
            ("hostpci0", "mapping=gpu", ""),
            ("usb0", "spice", ""),
            ("serial0", "socket", ""),
            ("serial0", "/dev/ttyS0", "host"),
            ("cpu", "host", ""),
        ] {
            assert_eq!(reached(option, value, true).join(","), expected, "{option}: {value}");
        }
        assert!(reached("args", "-a", false).is_empty());
    }
}
