//! A Container as a guest.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use reconcile_core::{Controller, Gauges, Outcome, Pass, async_trait};
use secrecy::ExposeSecret;

use crate::api::{Container, Image, Network, Variable};
use crate::connection::Proxmox;
use crate::guest::{self, Basics, Disk, GuestObject, Password, Setting, Slot, Source, StatusFields, Wanted};
use crate::metrics;
use crate::problems::{DISK_GIB, Problems, given};
use crate::pve::{GuestKind, param};
use crate::settings::Settings;

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    guest::controller::<Container>(proxmox, "container.proxmox.alperen.cloud/finalizer")
}

#[async_trait]
impl GuestObject for Container {
    const KIND: GuestKind = GuestKind::Container;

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

    async fn wanted(pass: &mut Pass<Self>, _: &Settings) -> Result<Wanted> {
        let env = pass.object().spec.template.as_ref().and_then(|template| template.env.clone());
        let mut secrets = BTreeMap::new();
        for (index, variable) in env.iter().flatten().enumerate() {
            let Some(source) = &variable.value_from else { continue };
            let field = format!("spec.template.env[{index}].valueFrom.secretKeyRef");
            let secret = guest::read_secret(pass, &field, &source.secret_key_ref).await?;
            secrets.extend(secret.map(|secret| (index, secret)));
        }
        Ok(validate(pass.object(), &secrets)?)
    }

    fn measure(containers: impl Iterator<Item = Self>, gauges: &mut Gauges) {
        metrics::describe(gauges, "container", containers, |container| {
            let template = container.spec.template.as_ref();
            [("cpu_cores", template.and_then(|it| it.cores)), ("memory", template.and_then(|it| it.memory))]
        });
    }

    fn applied_image(&self) -> Option<Image> {
        let status = self.status.as_ref()?;
        let reference = given(&status.applied_image_reference)?.to_owned();
        Some(Image { reference, storage: status.applied_image_storage.clone()? })
    }

    fn set_applied_image(&mut self, image: Option<&Image>) {
        let status = self.status.get_or_insert_default();
        status.applied_image_reference = image.map(|image| image.reference.clone());
        status.applied_image_storage = image.map(|image| image.storage.clone());
    }
}

/// `secrets` holds the values of `env` that come from Secrets, by their place in the list.
fn validate(container: &Container, secrets: &BTreeMap<usize, Password>) -> Result<Wanted, Outcome> {
    let spec = &container.spec;
    let mut problems = Problems::default();
    let template = spec.template.clone().unwrap_or_default();
    let mut wanted = container.wanted_basics(
        "spec.nodeName",
        &spec.node_name,
        spec.nodes.as_deref().unwrap_or_default(),
        &mut problems,
    );
    wanted.rollback(spec.rollback.as_ref(), &container.metadata, &mut problems);
    wanted.auto_start = spec.enable_auto_start;
    wanted.options(spec.vmid, &spec.options, &mut problems);
    wanted.cpu_and_memory("spec.template", template.cores, template.memory, &mut problems);
    wanted.name_service("spec.template", &template.dns_servers, &template.dns_domain, &mut problems);

    match (given(&template.name), given(&template.archive), &template.image) {
        (None, Some(backup), None) if backup.contains(":backup/") => {
            wanted.backup("spec.template.archive", backup, &mut problems)
        }
        (Some(name), None, None) => {
            wanted.source = Source::Clone(name.to_owned());
            wanted.fix("spec.template.name", name);
        }
        (None, Some(archive), None) => {
            problems.require(
                archive.contains(":vztmpl/"),
                "spec.template.archive must be like local:vztmpl/debian.tar.zst",
            );
            wanted.source = Source::Archive(archive.to_owned());
            wanted.fix("spec.template.archive", archive);
        }
        (None, None, Some(image)) => {
            problems.id("spec.template.image.storage", &image.storage);
            wanted.source = Source::Image(image.clone());
            wanted.first_tag = Some(image.tag());
        }
        (None, None, None) if spec.vmid.is_some() => {}
        _ => problems.require(false, "spec.template needs exactly one of name, archive and image"),
    }
    let unpacked = matches!(wanted.source, Source::Archive(_) | Source::Image(_));

    let disks = template.disk.unwrap_or_default();
    let field = "spec.template.disk[0].size".to_owned();
    let storage = disks
        .first()
        .and_then(|disk| given(&disk.storage))
        .map(|id| problems.id("spec.template.disk[0].storage", id));
    let gib = problems.number(&field, disks.first().and_then(|disk| disk.size), DISK_GIB);
    problems.require(
        !(unpacked || matches!(wanted.source, Source::Backup(_))) || (storage.is_some() && gib.is_some()),
        "spec.template.disk[0] needs a storage and a size",
    );
    wanted.disks.push(Disk::new(Slot::Option("rootfs".to_owned()), storage, gib, field));
    if disks.len() > 1 {
        wanted
            .unsupported
            .push("Only the first entry of spec.template.disk is used; put the others in mountPoints".into());
    }
    for (index, mount) in template.mount_points.iter().flatten().enumerate() {
        let at = format!("spec.template.mountPoints[{index}]");
        let slot = Slot::Mount(problems.item(&format!("{at}.path"), mount.path.trim_end_matches('/')));
        let is_new = wanted.devices.insert(slot.id());
        problems.require(
            is_new && mount.path.starts_with('/'),
            format!("{at}.path must be an absolute path of its own"),
        );
        let storage = problems.id(&format!("{at}.storage"), &mount.storage);
        let field = format!("{at}.size");
        let gib = problems.number(&field, Some(mount.size), DISK_GIB);
        wanted.disks.push(Disk::new(slot, Some(storage), gib, field));
    }

    for (index, device) in template.network.iter().flatten().enumerate() {
        problems.require(index != 32, "spec.template.network can have at most 32 entries");
        wanted.device(format!("net{index}"), network(index, device, &mut problems));
    }
    if let Some(nesting) = template.nesting {
        let keys = vec![("nesting", nesting.then(|| "1".to_owned()))];
        wanted
            .settings
            .insert("features".to_owned(), Setting::Keys { keys, bare_key: "", base: String::new() });
    }
    let entrypoint = given(&template.entrypoint).map(str::trim);
    problems.require(entrypoint.is_none_or(is_one_line), "spec.template.entrypoint must be one line");
    wanted.set("entrypoint", entrypoint, None);
    if let Some(env) = template.env.filter(|env| !env.is_empty()) {
        wanted.settings.insert("env".to_owned(), variables(&env, secrets, &mut problems));
    }
    match problems.ssh_keys("spec.template.sshKeys", &template.ssh_keys.unwrap_or_default()) {
        Some(keys) if unpacked => {
            wanted.fix("spec.template.sshKeys", &keys);
            wanted.creation.push(param("ssh-public-keys", keys));
        }
        Some(_) => wanted.unsupported.push(
            "Proxmox cannot put spec.template.sshKeys into a clone or a backup; use a system archive".into(),
        ),
        None => {}
    }
    problems.or(wanted)
}

fn variables(env: &[Variable], secrets: &BTreeMap<usize, Password>, problems: &mut Problems) -> Setting {
    let mut values = BTreeMap::new();
    let mut from_secrets = Vec::new();
    for (index, variable) in env.iter().enumerate() {
        let at = format!("spec.template.env[{index}]");
        let name = &variable.name;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        problems.require(
            is_name && !values.contains_key(name),
            format!("{at}.name must be a name of its own, of letters, digits and '_'"),
        );
        let value = match (&variable.value, &variable.value_from) {
            (value, None) => Some(Password::inline(value.as_deref().unwrap_or_default())),
            (value, Some(_)) => {
                problems.require(value.is_none(), format!("{at}.value excludes valueFrom; remove one"));
                from_secrets.push(name.clone());
                secrets.get(&index).cloned()
            }
        };
        let Some(value) = value else { continue };
        problems
            .require(is_one_line(value.value.expose_secret()), format!("{at} must have a value of one line"));
        values.insert(name.clone(), value);
    }
    Setting::Variables { values, from_secrets }
}

/// Proxmox keeps each setting on a line of its configuration file.
fn is_one_line(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\t')
}

fn network(index: usize, device: &Network, problems: &mut Problems) -> Setting {
    let at = format!("spec.template.network[{index}]");
    let mut keys = Vec::new();
    keys.extend(
        given(&device.bridge).map(|bridge| ("bridge", Some(problems.id(&format!("{at}.bridge"), bridge)))),
    );
    let ip = given(&device.ip);
    let gateway = given(&device.gateway);
    keys.extend(ip.map(|ip| ("ip", Some(problems.network(&format!("{at}.ip"), ip, &["dhcp", "manual"])))));
    // A gateway belongs to its address, so a new address without one drops the old one.
    if ip.or(gateway).is_some() {
        keys.push(("gw", gateway.map(|gateway| problems.address(&format!("{at}.gateway"), gateway))));
    }
    keys.extend(guest::link_keys(&at, device.vlan, device.mtu, problems));
    Setting::Keys { keys, bare_key: "", base: format!("name=eth{index},bridge=vmbr0,ip=dhcp") }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A valid Container, with this merge patch applied to its spec.
    pub fn validate(patch: Value) -> Result<Wanted, Outcome> {
        let mut spec = json!({"name": "web", "nodeName": "n1", "template": {"name": "debian"}});
        json_patch::merge(&mut spec, &patch);
        super::validate(
            &serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(),
            &BTreeMap::new(),
        )
    }

    #[test]
    fn zero_and_empty_mean_not_set() {
        let wanted =
            validate(json!({"template": {"cores": 0, "memory": 0, "disk": [{"size": 0, "storage": ""}]}}))
                .unwrap();
        assert!(wanted.settings.is_empty() && wanted.auto_start);
        assert_eq!((wanted.disks[0].gib, &wanted.disks[0].storage), (None, &None));
    }

    #[test]
    fn each_problem_names_its_field() {
        let image = json!({"reference": "a:1", "storage": "local"});
        let mount = |path| json!({"path": path, "storage": "lvm", "size": 1});
        let template = |template: Value| json!({"template": template});
        for (patch, field) in [
            (json!({"name": "my_web"}), "spec.name"),
            (json!({"name": null}), "spec.name"),
            (json!({"nodeName": ".."}), "spec.nodeName"),
            (json!({"template": null}), "spec.template "),
            (json!({"tags": ["a;b"]}), "spec.tags"),
            (json!({"vmidRange": {"start": 300, "end": 200}}), "spec.vmid"),
            (template(json!({"cores": -1})), "spec.template.cores"),
            (template(json!({"memory": 2})), "spec.template.memory"),
            (template(json!({"disk": [{"size": i64::MAX}]})), "spec.template.disk[0].size"),
            (template(json!({"disk": [{"storage": "a:1,ro=1"}]})), "spec.template.disk[0].storage"),
            (template(json!({"name": null, "image": image})), "spec.template.disk[0] "),
            (template(json!({"network": [{"bridge": "vmbr0,tag=5"}]})), "spec.template.network[0].bridge"),
            (template(json!({"network": [{"ip": "192.0.2.7"}]})), "spec.template.network[0].ip"),
            (template(json!({"mountPoints": [mount("/a,ro=1")]})), "spec.template.mountPoints[0].path"),
            (
                template(json!({"mountPoints": [mount("/a"), mount("/a/")]})),
                "spec.template.mountPoints[1].path",
            ),
            (template(json!({"env": [{"name": "A=B"}]})), "spec.template.env[0].name"),
            (template(json!({"env": [{"name": "A"}, {"name": "A"}]})), "spec.template.env[1].name"),
            (template(json!({"env": [{"name": "A", "value": "1\u{0}B=2"}]})), "spec.template.env[0] "),
            (template(json!({"entrypoint": "a\nlxc.init.uid: 0"})), "spec.template.entrypoint"),
            (template(json!({"dnsServers": ["dns.lan"]})), "spec.template.dnsServers"),
            (template(json!({"sshKeys": ["-----BEGIN OPENSSH PRIVATE KEY-----"]})), "spec.template.sshKeys"),
        ] {
            let problem = validate(patch).unwrap_err().to_string();
            assert!(problem.starts_with(field) && !problem.contains(". spec"), "{problem}");
        }
    }
}
