//! A container's options: their syntax, and who may set them.

use crate::api::{Call, privileges};
use crate::error::{Error, Result};
use crate::params::Rule::{Boolean, Integer, List, NotSimulated, Number, OneOf, Pattern, Text};
use crate::params::{self, COUNT, DNS_NAME, Param, Rule, TEXT, Values, optional, required};
use crate::property::{self, Properties};
use crate::storage::{owner_of, storage_of};
use crate::world::World;
use crate::{USER, Version};

const LOCKS: &str = "backup|create|destroyed|disk|fstrim|migrate|mounted|rollback|snapshot|snapshot-delete";
const SYSTEMS: &str = "debian|devuan|ubuntu|centos|fedora|opensuse|archlinux|alpine|gentoo|nixos|unmanaged";

pub const OPTIONS: &[Param] = &[
    optional("arch", OneOf(&["amd64", "i386", "arm64", "armhf", "riscv32", "riscv64"])),
    optional("cmode", OneOf(&["shell", "console", "tty"])),
    optional("console", Boolean),
    optional("cores", Integer(1, 8192)),
    optional("cpulimit", Number),
    optional("cpuunits", Integer(0, 500_000)),
    optional("debug", Boolean),
    optional("description", Text(0, 8192)),
    optional("dev", NotSimulated).numbered(256),
    optional("entrypoint", TEXT).since(Version::V9_1),
    optional("env", Pattern(r"\w+=[^\x00]*(\x00\w+=[^\x00]*)*")).since(Version::V9_1),
    optional("features", Rule::Properties(FEATURES)),
    optional("hookscript", NotSimulated),
    optional("hostname", DNS_NAME),
    optional("lock", Pattern(LOCKS)),
    optional("memory", Integer(16, i64::MAX)),
    optional("mp", Rule::Properties(MOUNT_POINT)).numbered(256),
    optional("nameserver", params::ADDRESSES),
    optional("net", Rule::Properties(NIC)).numbered(32),
    optional("onboot", Boolean),
    optional("ostype", Pattern(SYSTEMS)),
    optional("protection", Boolean),
    optional("rootfs", Rule::Properties(MOUNT_POINT.split_at(2).1)),
    optional("searchdomain", List(&DNS_NAME)),
    optional("startup", params::STARTUP),
    optional("swap", COUNT),
    optional("tags", params::TAGS),
    optional("template", Boolean),
    optional("timezone", TEXT),
    optional("tty", Integer(0, 6)),
    optional("unprivileged", Boolean),
    optional("unused", Pattern(r"[\w.-]+:[^,]+")).numbered(256),
];

/// The root disk has all of these keys but the first two.
const MOUNT_POINT: &[Param] = &[
    required("mp", TEXT),
    optional("backup", Boolean),
    required("volume", TEXT).keyless(),
    optional("size", params::DISK_SIZE),
    optional("acl", Boolean),
    optional("mountoptions", TEXT),
    optional("quota", Boolean),
    optional("replicate", Boolean),
    optional("ro", Boolean),
    optional("shared", Boolean),
];

const NIC: &[Param] = &[
    required("name", Pattern(r"[\w.-]+")),
    optional("bridge", Pattern(r"[\w.-]+")),
    optional("firewall", Boolean),
    optional("gw", params::IPV4),
    optional("gw6", TEXT),
    optional("host-managed", Boolean).since(Version::V9_1),
    optional("hwaddr", params::MAC),
    optional("ip", params::IPV4_CONFIG),
    optional("ip6", TEXT),
    optional("link_down", Boolean),
    optional("mtu", Integer(64, 65535)),
    optional("rate", Number),
    optional("tag", Integer(1, 4094)),
    optional("trunks", Pattern(r"\d+(;\d+)*")),
    optional("type", OneOf(&["veth"])),
];

const FEATURES: &[Param] = &[
    optional("force_rw_sys", Boolean),
    optional("fuse", Boolean),
    optional("keyctl", Boolean),
    optional("mknod", Boolean),
    optional("mount", Pattern(r"[\w; ]+")),
    optional("nesting", Boolean),
];

pub fn rule(option: &str) -> Option<Rule> {
    OPTIONS.iter().find_map(|param| param.rule_for(option))
}

/// The container options among a call's parameters, with lists in the form that PVE stores.
pub fn given(call: &Call) -> Values {
    let mut options = call.values.clone();
    options.retain(|option, _| rule(option).is_some());
    options.entry("tags".into()).and_modify(|tags| *tags = property::unique_tags(tags));
    for option in ["nameserver", "searchdomain"] {
        options
            .entry(option.into())
            .and_modify(|list| *list = Vec::from_iter(property::list(list)).join(" "));
    }
    options
}

pub fn is_disk(option: &str) -> bool {
    matches!(property::family(option), "rootfs" | "mp")
}

/// Checks the caller's right to set an option or, without a value, to remove it.
pub fn check_may_change(world: &World, call: &Call, option: &str, value: Option<&str>) -> Result {
    if call.user == USER {
        return Ok(());
    }
    let family = property::family(option);
    let privilege = match family {
        "cores" | "cpulimit" | "cpuunits" => "VM.Config.CPU",
        "memory" | "swap" => "VM.Config.Memory",
        "rootfs" | "mp" => "VM.Config.Disk",
        "net" | "hostname" | "nameserver" | "searchdomain" => "VM.Config.Network",
        "features" => "VM.Allocate",
        _ => "VM.Config.Options",
    };
    if family == "features" && !is_unprivileged(world, call) {
        return Err(Error::forbidden(
            "changing feature flags for privileged container is only allowed for root@pam",
        ));
    }
    if family == "tags" {
        privileges::check_may_tag(world, call)?;
    }
    privileges::require(world, call, privilege)?;
    let Some(value) = value.map(Properties::parse) else { return Ok(()) };
    match family {
        "net" => privileges::check_may_use_bridge(world, call, &value),
        "rootfs" | "mp" if value.volume().starts_with('/') => {
            Err(Error::forbidden("mount point type bind is only allowed for root@pam"))
        }
        "rootfs" | "mp" if owner_of(value.volume()).is_some() => {
            privileges::check_may_use_volume(world, call, value.volume())
        }
        "rootfs" | "mp" => storage_of(value.volume())
            .map_or(Ok(()), |storage| privileges::check_may_allocate(world, call, storage)),
        "features" if value.0.keys().any(|feature| feature != "nesting") => {
            Err(Error::forbidden("changing feature flags (except nesting) is only allowed for root@pam"))
        }
        _ => Ok(()),
    }
}

fn is_unprivileged(world: &World, call: &Call) -> bool {
    match world.guests.get(&call.vmid()) {
        Some(guest) => guest.get("unprivileged") == Some("1"),
        None => call.flag("unprivileged").unwrap_or(world.options.version >= Version::V9_1),
    }
}
