//! Who may set which option of a VM.

use super::hardware;
use crate::USER;
use crate::api::{Call, privileges};
use crate::error::{Error, Result, fail_if};
use crate::property::{self, Properties};
use crate::world::World;

pub const CLOUD_INIT: &str =
    "cicustom cipassword citype ciupgrade ciuser ipconfig nameserver searchdomain sshkeys";

/// The families of options that each privilege covers.
const PRIVILEGES: &[(&str, &str)] = &[
    ("VM.Config.CPU", "cores cpu cpulimit cpuunits numa sockets vcpus"),
    ("VM.Config.Memory", "allow-ksm balloon memory shares"),
    ("VM.Config.HWType", "acpi audio hotplug kvm machine rng scsihw smbios tablet vga watchdog"),
    (
        "VM.Config.Options",
        "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot \
         ostype protection reboot startdate startup tdf template",
    ),
    ("VM.PowerMgmt", "freeze"),
    ("VM.Config.Disk", "boot bootdisk vmstatestorage"),
    ("VM.Config.Network", "net"),
    ("VM.Config.Cloudinit|VM.Config.Network", CLOUD_INIT),
];

/// The checks that go by an option's name. An option that no privilege covers is for root alone.
pub fn check_option(world: &World, call: &Call, option: &str) -> Result {
    let family = property::family(option);
    let goes_by_value =
        hardware::is_drive(option) || property::is_among(family, "hostpci serial tags unused usb virtiofs");
    if call.user == USER || goes_by_value {
        return Ok(());
    }
    let covering = PRIVILEGES.iter().find(|(_, families)| property::is_among(family, families));
    let (privilege, _) =
        covering.ok_or_else(|| Error::failed(format!("only root can set '{option}' config")))?;
    privileges::require(world, call, privilege)?;
    if option == "startup" { world.access.require(&call.user, "/", "Sys.Modify") } else { Ok(()) }
}

/// The checks that go by the value that is written, replaced or removed.
pub fn check_value(world: &World, call: &Call, option: &str, value: &str) -> Result {
    let require = |privilege| privileges::require(world, call, privilege);
    match property::family(option) {
        "tags" => require("VM.Config.Options"),
        "unused" => require("VM.Config.Disk"),
        _ if hardware::is_drive(option) => match hardware::drive(value) {
            drive if hardware::is_cloud_init(&drive) => {
                require("VM.Config.Cloudinit").and(require("VM.Config.CDROM"))
            }
            drive if hardware::is_cdrom(&drive) => require("VM.Config.CDROM"),
            _ => require("VM.Config.Disk"),
        },
        _ => check_device(world, call, option, value),
    }
}

/// The part of [`check_value`] that also holds for a new VM.
pub fn check_device(world: &World, call: &Call, option: &str, value: &str) -> Result {
    check_host_resource(world, call, option, value)?;
    let family = property::family(option);
    fail_if!(
        family == "serial" && value != "socket" && call.user != USER,
        "only root can modify '{option}' config for real devices"
    );
    if property::is_among(family, "hostpci serial usb virtiofs") {
        privileges::require(world, call, "VM.Config.HWType")?;
    }
    Ok(())
}

/// The right to use a bridge or a device of the host, which cloning needs too.
pub fn check_host_resource(world: &World, call: &Call, option: &str, value: &str) -> Result {
    let (bus, unmapped) = match property::family(option) {
        _ if call.user == USER => return Ok(()),
        "net" => return privileges::check_may_use_bridge(world, call, &Properties::parse(value)),
        "hostpci" => ("pci", "non-mapped"),
        "usb" => ("usb", "real"),
        _ => return Ok(()),
    };
    match (hardware::main_item(value, "host"), Properties::parse(value).get("mapping")) {
        (Some("spice"), _) => Ok(()),
        (Some(_), _) => {
            Err(Error::failed(format!("only root can set '{option}' config for {unmapped} devices")))
        }
        (None, Some(id)) => world.access.require(&call.user, &format!("/mapping/{bus}/{id}"), "Mapping.Use"),
        (None, None) => Err(Error::failed("either 'host' or 'mapping' must be set.")),
    }
}
