//! What the options of a VM say about its hardware.

use crate::Guest;
use crate::guest::{DRIVES, random_mac};
use crate::property::{self, Properties};

pub const NIC_MODELS: &[&str] = &[
    "e1000",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
    "e1000e",
    "i82551",
    "i82557b",
    "i82559er",
    "ne2k_isa",
    "ne2k_pci",
    "pcnet",
    "rtl8139",
    "virtio",
    "vmxnet3",
];

/// The item of a property string that has this key, which it may leave out.
pub fn main_item<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    property::items(text).find(|(given, _)| given.is_none_or(|given| given == key)).map(|(_, value)| value)
}

pub fn cpus(vm: &Guest) -> u64 {
    vm.number("sockets").unwrap_or(1).saturating_mul(vm.number("cores").unwrap_or(1))
}

/// The MiB that a value of `memory` stands for.
pub fn memory(value: Option<&str>) -> u64 {
    value.and_then(|value| main_item(value, "current")?.parse().ok()).unwrap_or(512)
}

pub fn has_agent(vm: &Guest) -> bool {
    vm.get("agent").and_then(|agent| main_item(agent, "enabled")).map(property::boolean_word) == Some("1")
}

pub fn boot_order(boot: Option<&str>) -> Vec<&str> {
    let order = property::items(boot.unwrap_or_default()).find(|(key, _)| *key == Some("order"));
    order.into_iter().flat_map(|(_, devices)| property::list(devices)).collect()
}

pub fn boot_disk(vm: &Guest) -> Option<&str> {
    let is_disk =
        |option: &&str| is_drive(option) && vm.get(option).is_some_and(|value| !is_cdrom(&drive(value)));
    boot_order(vm.get("boot")).into_iter().find(is_disk)
}

pub fn is_drive(option: &str) -> bool {
    property::is_among(property::family(option), DRIVES)
}

/// `file` is another name for `volume`.
pub fn spell_out_drive(text: &str) -> String {
    format!(",{text}").replace(",file=", ",volume=")
}

pub fn drive(text: &str) -> Properties {
    Properties::parse(&spell_out_drive(text))
}

/// A cloud-init drive is a CD-ROM too.
pub fn is_cdrom(drive: &Properties) -> bool {
    drive.get("media") == Some("cdrom")
}

pub fn is_cloud_init(drive: &Properties) -> bool {
    let volid = drive.volume();
    [":cloudinit", "-cloudinit", "-cloudinit.qcow2", "-cloudinit.raw"].iter().any(|end| volid.ends_with(end))
}

pub fn has_cloud_init(vm: &Guest) -> bool {
    vm.disks().iter().any(|(_, drive)| is_cloud_init(drive))
}

/// `virtio=<MAC>` stands for `model=virtio,macaddr=<MAC>`.
pub fn spell_out_nic(text: &str) -> String {
    let spell_out = |item| match item {
        (Some(model), mac) if NIC_MODELS.contains(&model) => format!("model={model},macaddr={mac}"),
        (key, value) => format!("{}={value}", key.unwrap_or("model")),
    };
    property::items(text).map(spell_out).collect::<Vec<_>>().join(",")
}

pub fn nic(text: &str) -> Properties {
    Properties::parse(&spell_out_nic(text))
}

/// A network device as PVE stores it. It gets a new MAC if it has none or is to lose its own.
pub fn complete_nic(text: &str, renews_mac: bool) -> String {
    let mut nic = nic(text);
    let model = nic.0.remove("model").unwrap_or_default();
    let mac = nic.0.remove("macaddr").filter(|_| !renews_mac).unwrap_or_else(random_mac);
    format!("{model}={mac},{nic}").trim_end_matches(',').to_owned()
}

pub fn random_uuid() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}
