//! A VirtualMachine as a guest.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use reconcile_core::{Controller, Gauges, Outcome, Pass, async_trait};

use crate::api::{CloneMode, Hardware, MachineDisk, Nic, PciDevice, PciKind, VirtualMachine};
use crate::connection::Proxmox;
use crate::guest::{
    self, Basics, Disk, GuestObject, Password, Setting, Slot, Source, StatusFields, TEMPLATE_FIELD, Wanted,
};
use crate::metrics;
use crate::problems::{DISK_GIB, Problems, given};
use crate::pve::{GuestKind, is_drive, param};
use crate::settings::Settings;

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    guest::controller::<VirtualMachine>(proxmox, "virtualmachine.proxmox.alperen.cloud/finalizer")
}

#[async_trait]
impl GuestObject for VirtualMachine {
    const KIND: GuestKind = GuestKind::VirtualMachine;

    fn basics(&self) -> Basics<'_> {
        let spec = &self.spec;
        let status = self.status.as_ref().and_then(|status| status.status.as_ref());
        Basics {
            name: &spec.name,
            connection: &spec.connection_ref,
            protected: spec.deletion_protection,
            pool: given(&spec.options.pool),
            shutdown_timeout: spec
                .options
                .shutdown_timeout_seconds
                .and_then(|seconds| seconds.try_into().ok()),
            status,
        }
    }

    fn status_mut(&mut self) -> StatusFields<'_> {
        let status = self.status.get_or_insert_default();
        StatusFields {
            guest: &mut status.status,
            last_observed: &mut status.last_observed,
            record: &mut status.record,
        }
    }

    async fn wanted(pass: &mut Pass<Self>, settings: &Settings) -> Result<Wanted> {
        let (cloud_init, at) = pass
            .object()
            .spec
            .hardware()
            .map_or((None, ""), |(it, _, at)| (it.cloud_init_config.clone(), at));
        let at = format!("{at}.cloudInitConfig");
        let password = guest::read_password(pass, &at, cloud_init.as_ref()).await?;
        let user_data = guest::read_user_data(pass, &at, cloud_init.as_ref()).await?;
        let first_tag = Some(settings.virtual_machine_tag.clone()).filter(|tag| !tag.is_empty());
        Ok(Wanted { first_tag, user_data, ..validate(pass.object(), password)? })
    }

    fn measure(machines: impl Iterator<Item = Self>, gauges: &mut Gauges) {
        let mut running = 0;
        let mut stopped = 0;
        metrics::describe(gauges, "virtual_machine", machines, |machine| {
            match machine.basics().status.and_then(|status| status.state.as_deref()) {
                Some("running") => running += 1,
                Some("stopped") => stopped += 1,
                _ => {}
            }
            let hardware = machine.spec.hardware().map(|(hardware, ..)| hardware);
            [("cpu_cores", hardware.and_then(|it| it.cores)), ("memory", hardware.and_then(|it| it.memory))]
        });
        metrics::count(gauges, "virtual_machine_running", running);
        metrics::count(gauges, "virtual_machine_stopped", stopped);
    }
}

fn validate(machine: &VirtualMachine, password: Option<Password>) -> Result<Wanted, Outcome> {
    let spec = &machine.spec;
    let mut problems = Problems::default();
    let mut wanted = machine.wanted_basics(
        "spec.nodeName",
        &spec.node_name,
        spec.nodes.as_deref().unwrap_or_default(),
        &mut problems,
    );
    wanted.rollback(spec.rollback.as_ref(), &machine.metadata, &mut problems);
    wanted.auto_start = spec.enable_auto_start;
    wanted.options(spec.vmid, &spec.options, &mut problems);
    let Some((hardware, sockets, at)) = spec.hardware() else {
        problems.require(false, "spec needs exactly one of template and vmSpec");
        return problems.or(wanted);
    };

    let backup = spec.template.as_ref().and_then(|cloned| given(&cloned.backup));
    match (spec.template.as_ref().map(|cloned| given(&cloned.name)), &spec.vm_spec) {
        (Some(Some(name)), _) => {
            wanted.source = Source::Clone(name.to_owned());
            wanted.fix(TEMPLATE_FIELD, name);
            if spec.template.as_ref().and_then(|it| it.replace_on_change) == Some(true) {
                wanted.required_template = Some(name.to_owned());
            }
            wanted.is_linked_clone =
                spec.template.as_ref().and_then(|it| it.clone_mode) == Some(CloneMode::Linked);
            if wanted.is_linked_clone {
                wanted.fix("spec.template.cloneMode", "Linked");
            }
        }
        (_, Some(scratch)) => {
            wanted.source = Source::Scratch;
            if let Some((image, volume)) =
                scratch.os_image.as_ref().and_then(|image| Some((image, given(&image.value)?)))
            {
                let slot = given(&image.name).unwrap_or("ide2");
                problems.require(is_drive(slot), "spec.vmSpec.osImage.name must be a slot, such as ide2");
                wanted.creation.push(param(
                    slot,
                    format!("{},media=cdrom", problems.item("spec.vmSpec.osImage.value", volume)),
                ));
                wanted.fix("spec.vmSpec.osImage", &format!("{slot}={volume}"));
            }
        }
        _ => problems.require(
            spec.vmid.is_some() || backup.is_some(),
            "spec.template.name is missing; name the guest to clone",
        ),
    }
    if let Some(backup) = backup {
        wanted.backup("spec.template.backup", backup, &mut problems);
    }
    processors(&mut wanted, at, [sockets, hardware.cores, hardware.memory], "socket", &mut problems);
    devices(&mut wanted, at, hardware, &mut problems);
    platform(&mut wanted, at, hardware, &mut problems);
    if let Some(config) = &hardware.cloud_init_config {
        wanted.cloud_init(&format!("{at}.cloudInitConfig"), config, password, &mut problems);
    }
    wanted.additional_config(&spec.additional_config, &mut problems);
    if hardware.cloud_init_config.as_ref().is_some_and(|config| config.user_data.is_some()) {
        for (option, value) in spec.additional_config.iter().flatten() {
            problems.require(
                option != "cicustom" && !(is_drive(option) && value.contains("cloudinit")),
                format!("spec.additionalConfig.{option} excludes {at}.cloudInitConfig.userData; remove one"),
            );
        }
    }
    problems.or(wanted)
}

/// `sockets_field` is spelled differently from kind to kind.
pub fn processors(
    wanted: &mut Wanted,
    at: &str,
    [sockets, cores, memory]: [Option<i64>; 3],
    sockets_field: &str,
    problems: &mut Problems,
) {
    wanted.set("sockets", problems.number(&format!("{at}.{sockets_field}"), sockets, 1..=256), Some("1"));
    wanted.cpu_and_memory(at, cores, memory, problems);
    // Unlike a container, a VM without the option has one core.
    if let Some(Setting::Value(_, default)) = wanted.settings.get_mut("cores") {
        *default = Some("1");
    }
}

pub fn nic(at: &str, device: &Nic, problems: &mut Problems) -> Setting {
    Setting::Nic {
        model: problems.id(&format!("{at}.model"), &device.model),
        bridge: problems.id(&format!("{at}.bridge"), &device.bridge),
        keys: guest::link_keys(at, device.vlan, device.mtu, problems),
    }
}

/// The processor, the firmware and what else the guest has only one of.
fn platform(wanted: &mut Wanted, at: &str, hardware: &Hardware, problems: &mut Problems) {
    let mut set_key = |option: &str, key: &'static str, value: String| {
        let setting = Setting::Keys { keys: vec![(key, Some(value))], bare_key: key, base: String::new() };
        wanted.settings.insert(option.to_owned(), setting);
    };
    if let Some(cpu_type) = given(&hardware.cpu_type) {
        set_key("cpu", "cputype", problems.item(&format!("{at}.cpuType"), cpu_type));
    }
    if let Some(machine) = given(&hardware.machine) {
        set_key("machine", "type", problems.item(&format!("{at}.machine"), machine));
    }
    if let Some(agent) = hardware.agent {
        set_key("agent", "enabled", u8::from(agent).to_string());
    }
    if let Some(uefi) = &hardware.uefi {
        let storage = problems.id(&format!("{at}.uefi.storage"), &uefi.storage);
        let keys =
            uefi.secure_boot.map(|on| format!(",pre-enrolled-keys={}", u8::from(on))).unwrap_or_default();
        wanted.set("bios", Some("ovmf"), None);
        wanted.settings.insert("efidisk0".to_owned(), Setting::Raw(format!("{storage}:1,efitype=4m{keys}")));
    }
    if let Some(tpm) = &hardware.tpm {
        let storage = problems.id(&format!("{at}.tpm.storage"), &tpm.storage);
        wanted.settings.insert("tpmstate0".to_owned(), Setting::Raw(format!("{storage}:1,version=v2.0")));
    }
}

fn disk_flags(at: &str, disk: &MachineDisk, problems: &mut Problems) -> BTreeMap<String, String> {
    let is_on = |bus: &str| disk.device.starts_with(bus);
    problems.require(
        disk.ssd.is_none() || !is_on("virtio"),
        format!("{at}.ssd is not for a virtio slot; remove it"),
    );
    problems.require(
        disk.iothread.is_none() || is_on("scsi") || is_on("virtio"),
        format!("{at}.iothread is only for a scsi or virtio slot; remove it"),
    );
    let digit = |on: bool| u8::from(on).to_string();
    let flags = [
        ("format", given(&disk.format).map(|format| problems.id(&format!("{at}.format"), format))),
        ("discard", disk.discard.map(|on| if on { "on" } else { "ignore" }.to_owned())),
        ("ssd", disk.ssd.map(digit)),
        ("iothread", disk.iothread.map(digit)),
        ("backup", disk.backup.map(digit)),
    ];
    flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn devices(wanted: &mut Wanted, at: &str, hardware: &Hardware, problems: &mut Problems) {
    for (index, disk) in hardware.disk.iter().flatten().enumerate() {
        let at = format!("{at}.disk[{index}]");
        let is_free = wanted.devices.insert(disk.device.clone())
            && wanted.creation.iter().all(|(slot, _)| *slot != disk.device);
        problems.require(
            is_free && is_drive(&disk.device),
            format!("{at}.device must be a slot of its own, such as scsi0"),
        );
        let storage = problems.id(&format!("{at}.storage"), &disk.storage);
        let field = format!("{at}.size");
        let gib = problems.number(&field, Some(disk.size), DISK_GIB);
        let flags = disk_flags(&at, disk, problems);
        wanted
            .disks
            .push(Disk { flags, ..Disk::new(Slot::Option(disk.device.clone()), Some(storage), gib, field) });
    }
    for (index, device) in hardware.network.iter().flatten().enumerate() {
        wanted.device(format!("net{index}"), nic(&format!("{at}.network[{index}]"), device, problems));
    }
    for (index, device) in hardware.pci_devices.iter().flatten().enumerate() {
        wanted.device(format!("hostpci{index}"), pci(&format!("{at}.pciDevices[{index}]"), device, problems));
    }
}

fn pci(at: &str, device: &PciDevice, problems: &mut Problems) -> Setting {
    let id = problems.item(&format!("{at}.deviceID"), device.device_id.as_deref().unwrap_or_default());
    let on = |flag: bool| flag.then(|| "1".to_owned());
    let keys = vec![
        ("host", (device.r#type == PciKind::Raw).then(|| id.clone())),
        ("mapping", (device.r#type == PciKind::Mapped).then_some(id)),
        ("pcie", on(device.pcie)),
        ("x-vga", on(device.primary_gpu)),
    ];
    Setting::Keys { keys, bare_key: "host", base: String::new() }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A valid VirtualMachine, with this merge patch applied to its spec.
    pub fn validate(patch: Value) -> Result<Wanted, Outcome> {
        let mut spec = json!({"name": "web", "nodeName": "n1", "template": {"name": "debian"}});
        json_patch::merge(&mut spec, &patch);
        super::validate(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(), None)
    }

    #[test]
    fn each_problem_names_its_field() {
        let disk = |device| json!({"device": device, "storage": "lvm", "size": 1});
        let template = |template: Value| json!({"template": template});
        let scratch = json!({"osImage": {"value": "local:iso/a.iso"}, "disk": [disk("ide2")]});
        for (patch, field) in [
            (json!({"vmSpec": {}}), "spec needs"),
            (json!({"template": null, "vmSpec": scratch}), "spec.vmSpec.disk[0].device"),
            (json!({"additionalConfig": {"delete": "scsi0"}}), "spec.additionalConfig.delete"),
            (json!({"additionalConfig": {"skiplock": "1"}}), "spec.additionalConfig.skiplock"),
            (template(json!({"name": null})), "spec.template.name"),
            (template(json!({"disk": [disk("delete")]})), "spec.template.disk[0].device"),
            (template(json!({"disk": [disk("scsi0"), disk("scsi0")]})), "spec.template.disk[1].device"),
            (
                template(json!({"network": [{"model": "virtio,tag=5", "bridge": "a"}]})),
                "spec.template.network[0].model",
            ),
            (template(json!({"cpuType": "host,hidden=1"})), "spec.template.cpuType"),
            (template(json!({"uefi": {"storage": "a:b"}})), "spec.template.uefi.storage"),
            (
                template(
                    json!({"disk": [{"device": "virtio0", "storage": "lvm", "size": "1G", "ssd": true}]}),
                ),
                "spec.template.disk[0].ssd",
            ),
            (template(json!({"pciDevices": [{"type": "raw"}]})), "spec.template.pciDevices[0].deviceID"),
            (
                template(json!({"cloudInitConfig": {"ipConfig": {"ip": "192.0.2.7"}}})),
                "spec.template.cloudInitConfig.ipConfig.ip",
            ),
            (
                template(json!({"cloudInitConfig": {"custom": {"userData": "a,meta=b"}}})),
                "spec.template.cloudInitConfig.custom.userData",
            ),
        ] {
            let problem = validate(patch).unwrap_err().to_string();
            assert!(problem.starts_with(field) && !problem.contains(". spec"), "{problem}");
        }
    }
}
