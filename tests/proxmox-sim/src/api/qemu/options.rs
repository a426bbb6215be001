//! The syntax of a VM's options.

use super::hardware;
use crate::Version;
use crate::api::Call;
use crate::error::{Result, fail_if};
use crate::params::Rule::{
    Boolean, Format, Integer, List, NotSimulated, Number, OneOf, Pattern, Properties, Shorthand, Text,
};
use crate::params::{self, CONFIG_ID, COUNT, Param, Rule, TEXT, Values, optional, required};
use crate::{property, ssh, wire};

const POSITIVE: Rule = Integer(1, i64::MAX);
const LOCKS: &str = "backup|clone|create|migrate|rollback|snapshot|snapshot-delete|suspending|suspended";
const SYSTEMS: &[&str] = &[
    "other", "wxp", "w2k", "w2k3", "w2k8", "wvista", "win7", "win8", "win10", "win11", "l24", "l26",
    "solaris",
];
const CONTROLLERS: &[&str] =
    &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"];
const KEYBOARDS: &str =
    "de|de-ch|da|en-gb|en-us|es|fi|fr|fr-be|fr-ca|fr-ch|hu|is|it|ja|lt|mk|nl|no|pl|pt|pt-br|sv|sl|tr";
const HOTPLUG: Rule = List(&Format("0|1|network|disk|cpu|memory|usb|cloudinit", "invalid hotplug feature"));
const VOLUME_ID: Rule = Format(r"(?i)[a-z][\w.-]*[a-z0-9]:.+", "unable to parse volume ID");
const DRIVE: Rule = Shorthand(hardware::spell_out_drive, DRIVE_KEYS);

pub const OPTIONS: &[Param] = &[
    optional("acpi", Boolean),
    optional("affinity", Format(r"\d+(-\d+)?(,\d+(-\d+)?)*", "invalid range")),
    optional("agent", Properties(AGENT)),
    optional("allow-ksm", Boolean).since(Version::V9_1),
    optional("amd-sev", TEXT),
    optional("arch", OneOf(&["x86_64", "aarch64"])),
    optional("args", TEXT),
    optional(
        "audio0",
        Properties(&[
            required("device", OneOf(&["ich9-intel-hda", "intel-hda", "AC97"])),
            optional("driver", OneOf(&["spice", "none"])),
        ]),
    ),
    optional("autostart", Boolean),
    optional("balloon", COUNT),
    optional("bios", OneOf(&["seabios", "ovmf"])),
    optional(
        "boot",
        Properties(&[optional("legacy", Pattern("[acdn]{1,4}")).keyless(), optional("order", TEXT)]),
    ),
    optional("bootdisk", Pattern(r"(ide|sata|scsi|virtio)\d+")),
    optional("cdrom", DRIVE),
    optional("cicustom", Properties(SNIPPETS)),
    optional("cipassword", TEXT),
    optional("citype", OneOf(&["configdrive2", "nocloud", "opennebula"])),
    optional("ciupgrade", Boolean),
    optional("ciuser", TEXT),
    optional("cores", POSITIVE),
    optional("cpu", Properties(CPU)),
    optional("cpulimit", Number),
    optional("cpuunits", Integer(1, 262_144)),
    optional("description", Text(0, 8192)),
    optional("efidisk", DRIVE).numbered(1),
    optional("freeze", Boolean),
    optional("hookscript", VOLUME_ID),
    optional("hostpci", Properties(PCI)).numbered(16),
    optional("hotplug", HOTPLUG),
    optional("hugepages", OneOf(&["any", "2", "1024"])),
    optional("ide", DRIVE).numbered(4),
    optional("intel-tdx", TEXT).since(Version::V9_1),
    optional("ipconfig", Properties(IP_CONFIG)).numbered(32),
    optional("ivshmem", Properties(&[required("size", POSITIVE), optional("name", TEXT)])),
    optional("keephugepages", Boolean),
    optional("keyboard", Pattern(KEYBOARDS)),
    optional("kvm", Boolean),
    optional("localtime", Boolean),
    optional("lock", Pattern(LOCKS)),
    optional("machine", Properties(MACHINE)),
    optional("memory", Properties(&[required("current", Integer(16, i64::MAX)).keyless()])),
    optional("migrate_downtime", Number),
    optional("migrate_speed", COUNT),
    optional("name", params::DNS_NAME),
    optional("nameserver", params::ADDRESSES),
    optional("net", Shorthand(hardware::spell_out_nic, NIC)).numbered(32),
    optional("numa", Boolean),
    optional("numa", TEXT).numbered(8),
    optional("onboot", Boolean),
    optional("ostype", OneOf(SYSTEMS)),
    optional("parallel", Pattern(r"/dev/parport\d+|/dev/usb/lp\d+")).numbered(3),
    optional("protection", Boolean),
    optional("reboot", Boolean),
    optional("rng0", TEXT),
    optional("sata", DRIVE).numbered(6),
    optional("scsi", DRIVE).numbered(31),
    optional("scsihw", OneOf(CONTROLLERS)),
    optional("searchdomain", TEXT),
    optional("serial", Pattern("/dev/.+|socket")).numbered(4),
    optional("shares", Integer(0, 50_000)),
    optional("smbios1", Text(0, 512)),
    optional("smp", NotSimulated),
    optional("sockets", POSITIVE),
    optional("spice_enhancements", TEXT),
    optional("sshkeys", Format(r"[-%\w.!~*'()]*", "invalid urlencoded string")),
    optional("startdate", Pattern(r"now|\d{4}-\d\d?-\d\d?(T\d\d?:\d\d?:\d\d?)?")),
    optional("startup", params::STARTUP),
    optional("tablet", Boolean),
    optional("tags", params::TAGS),
    optional("tdf", Boolean),
    optional("template", Boolean),
    optional("tpmstate", DRIVE).numbered(1),
    optional("unused", NotSimulated).numbered(256),
    optional(
        "usb",
        Properties(&[
            optional("host", TEXT).keyless(),
            optional("mapping", CONFIG_ID),
            optional("usb3", Boolean),
        ]),
    )
    .numbered(14),
    optional("vcpus", POSITIVE),
    optional("vga", Properties(DISPLAY)),
    optional("virtio", DRIVE).numbered(16),
    optional("virtiofs", TEXT).numbered(10).since(Version::V8_4),
    optional("vmgenid", Pattern(r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[01]")),
    optional("vmstatestorage", params::STORAGE),
    optional("watchdog", TEXT),
];

const AGENT: &[Param] = &[
    required("enabled", Boolean).keyless(),
    optional("freeze-fs-on-backup", Boolean),
    optional("fstrim_cloned_disks", Boolean),
    optional("type", OneOf(&["virtio", "isa"])),
];

const CPU: &[Param] = &[
    optional("cputype", TEXT).keyless(),
    optional("flags", TEXT),
    optional("hidden", Boolean),
    optional("hv-vendor-id", TEXT),
    optional("phys-bits", TEXT),
    optional("reported-model", TEXT),
];

const DISPLAY: &[Param] = &[
    optional("type", Pattern("cirrus|qxl[234]?|none|serial[0-3]|std|virtio|virtio-gl|vmware")).keyless(),
    optional("clipboard", OneOf(&["vnc"])),
    optional("memory", Integer(4, 512)),
];

/// The keys of all buses together.
const DRIVE_KEYS: &[Param] = &[
    required("volume", TEXT).keyless(),
    optional("aio", OneOf(&["native", "threads", "io_uring"])),
    optional("backup", Boolean),
    optional("cache", OneOf(&["none", "writethrough", "writeback", "unsafe", "directsync"])),
    optional("detect_zeroes", Boolean),
    optional("discard", OneOf(&["ignore", "on"])),
    optional("efitype", OneOf(&["2m", "4m"])),
    optional("format", OneOf(&["raw", "qcow2", "vmdk"])),
    optional("import-from", Format(r"(?i)/.+|[a-z][\w.-]*:.+", "unable to parse volume ID")),
    optional("iops", COUNT),
    optional("iops_rd", COUNT),
    optional("iops_wr", COUNT),
    optional("iothread", Boolean),
    optional("mbps", Number),
    optional("mbps_rd", Number),
    optional("mbps_wr", Number),
    optional("media", OneOf(&["cdrom", "disk"])),
    optional("pre-enrolled-keys", Boolean),
    optional("queues", Integer(2, i64::MAX)),
    optional("replicate", Boolean),
    optional("ro", Boolean),
    optional("serial", Text(0, 60)),
    optional("shared", Boolean),
    optional("size", params::DISK_SIZE),
    optional("snapshot", Boolean),
    optional("ssd", Boolean),
    optional("version", OneOf(&["v1.2", "v2.0"])),
    optional("wwn", Pattern("0x[[:xdigit:]]{16}")),
];

const IP_CONFIG: &[Param] = &[
    optional("gw", params::IPV4),
    optional(
        "gw6",
        Format("[[:xdigit:].]*:[[:xdigit:].:]+", "value does not look like a valid IPv6 address"),
    ),
    optional("ip", params::IPV4_CONFIG),
    optional(
        "ip6",
        Format(
            r"auto|dhcp|manual|[[:xdigit:]]*:[[:xdigit:].:]+/\d+",
            "value does not look like a valid ipv6 network configuration",
        ),
    ),
];

const MACHINE: &[Param] = &[
    optional("type", Pattern(r"(pc|q35|virt|(pc(-i440fx|-q35)?|virt)-\d+(\.\d+)+)(\+pve\d+)?(\.pxe)?"))
        .keyless(),
    optional("enable-s3", Boolean),
    optional("enable-s4", Boolean),
    optional("viommu", OneOf(&["intel", "virtio"])),
];

const NIC: &[Param] = &[
    required("model", OneOf(hardware::NIC_MODELS)).keyless(),
    optional("bridge", Pattern(r"[\w.-]+")),
    optional("firewall", Boolean),
    optional("link_down", Boolean),
    optional("macaddr", params::MAC),
    optional("mtu", Integer(1, 65520)),
    optional("queues", Integer(0, 64)),
    optional("rate", Number),
    optional("tag", Integer(1, 4094)),
    optional("trunks", Pattern(r"\d+(-\d+)?(;\d+(-\d+)?)*")),
];

const PCI: &[Param] = &[
    optional("host", List(&Pattern(r"([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?"))).keyless(),
    optional("mapping", CONFIG_ID),
    optional("mdev", TEXT),
    optional("pcie", Boolean),
    optional("rombar", Boolean),
    optional("romfile", TEXT),
    optional("x-vga", Boolean),
];

const SNIPPETS: &[Param] = &[
    optional("meta", VOLUME_ID),
    optional("network", VOLUME_ID),
    optional("user", VOLUME_ID),
    optional("vendor", VOLUME_ID),
];

pub fn rule(option: &str) -> Option<Rule> {
    OPTIONS.iter().find_map(|param| param.rule_for(option))
}

/// The VM options among a call's parameters, with `cdrom` as the drive that it stands for.
pub fn given(call: &Call) -> Result<Values> {
    ssh::check_keys(&wire::unescape(call.text("sshkeys")))?;
    let mut options = call.values.clone();
    options.retain(|option, _| rule(option).is_some());
    if let Some(medium) = options.remove("cdrom") {
        options.insert("ide2".into(), hardware::drive(&medium).with("media", "cdrom").to_string());
    }
    for (option, value) in &mut options {
        fail_if!(
            option != "description" && value.contains('\n'),
            "unable to parse value of '{option}' - property contains a line feed"
        );
        match property::family(option) {
            "net" => *value = hardware::complete_nic(value, false),
            "vmgenid" if value == "1" => *value = hardware::random_uuid(),
            _ if hardware::is_drive(option) => *value = hardware::drive(value).to_string(),
            _ => {}
        }
    }
    Ok(options)
}
