//! Checks the fields that several kinds have, and adds them to a [`Wanted`].

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;

use super::{Disk, Key, Password, RollbackRequest, Setting, Source, Wanted};
use crate::api::{GuestOptions, RebootPolicy, Rollback};
use crate::problems::{Problems, given, is_made_of, is_tag};
use crate::pve::{Vmid, backed_up_vmid};

/// Parameters of a configuration call that are not options, or that are ours to manage.
const RESERVED: [&str; 14] = [
    "archive",
    "background_delay",
    "delete",
    "digest",
    "force",
    "lock",
    "name",
    "node",
    "pool",
    "revert",
    "skiplock",
    "start",
    "template",
    "vmid",
];

impl Wanted {
    /// A backup wins over any other source.
    pub fn backup(&mut self, field: &str, volume: &str, problems: &mut Problems) {
        let volume = volume.trim();
        problems.require(
            backed_up_vmid(self.kind, volume).is_some(),
            format!(
                "{field} must be the volume id of a {}'s backup, as `pvesm list` shows it",
                self.kind.noun()
            ),
        );
        self.source = Source::Backup(volume.to_owned());
        self.fix(field, volume);
    }

    pub fn rollback(&mut self, rollback: Option<&Rollback>, object: &ObjectMeta, problems: &mut Problems) {
        let Some(rollback) = rollback else { return };
        let time = rollback.requested_at.trim().parse::<Timestamp>();
        problems
            .require(time.is_ok(), "spec.rollback.requestedAt must be a time, such as 2030-01-31T12:00:00Z");
        let requested_at = time.unwrap_or_default().as_second();
        self.rollback = Some(RollbackRequest {
            snapshot: problems.id("spec.rollback.snapshotName", rollback.snapshot_name.trim()),
            requested_at,
            is_older_than_object: object
                .creation_timestamp
                .as_ref()
                .is_some_and(|it| requested_at <= it.0.as_second()),
        });
    }

    pub fn cpu_and_memory(
        &mut self,
        at: &str,
        cores: Option<i64>,
        memory: Option<i64>,
        problems: &mut Problems,
    ) {
        self.set("cores", problems.number(&format!("{at}.cores"), cores, 1..=8192), None);
        self.set("memory", problems.number(&format!("{at}.memory"), memory, 16..=1 << 30), Some("512"));
    }

    pub fn name_service(
        &mut self,
        at: &str,
        servers: &Option<Vec<String>>,
        domain: &Option<String>,
        problems: &mut Problems,
    ) {
        let servers: Vec<_> = servers
            .iter()
            .flatten()
            .map(|server| problems.address(&format!("{at}.dnsServers"), server))
            .collect();
        self.set("nameserver", Some(servers.join(" ")).filter(|list| !list.is_empty()), None);
        let domains: Vec<_> = domain.iter().flat_map(|list| list.split_whitespace()).collect();
        domains.iter().for_each(|domain| drop(problems.dns_name(&format!("{at}.dnsDomain"), domain)));
        self.set("searchdomain", Some(domains.join(" ")).filter(|list| !list.is_empty()), None);
    }

    pub fn options(&mut self, vmid: Option<i64>, options: &GuestOptions, problems: &mut Problems) {
        let range = options.vmid_range.as_ref().map(|range| (range.start, range.end));
        problems.require(vmid.is_none() || range.is_none(), "spec.vmid excludes spec.vmidRange; remove one");
        if let Some((start, end)) = vmid.map(|vmid| (vmid, vmid)).or(range) {
            let fine = 100 <= start && start <= end && end <= 999_999_999;
            problems.require(
                fine,
                "spec.vmid or spec.vmidRange must lie from 100 to 999999999, with start not above end",
            );
            self.vmids = Some(start as Vmid..=end as Vmid);
        }
        self.power = options.power_state;
        self.allows_migration = options.allow_migration == Some(true);
        self.high_availability.clone_from(&options.high_availability);
        problems.require(
            !self.fails_back() || (self.allows_migration && !self.node.is_empty()),
            "spec.highAvailability.failback needs spec.allowMigration and spec.nodeName",
        );
        self.reboot = options.reboot_policy.unwrap_or(RebootPolicy::Automatic);
        self.shutdown_timeout =
            problems.number("spec.shutdownTimeoutSeconds", options.shutdown_timeout_seconds, 1..=86_400);
        self.set("onboot", options.start_on_boot.map(u8::from), Some("0"));
        self.add_tags("spec.tags", options.tags.iter().flatten().map(String::as_str), problems);
        if let Some(pool) = given(&options.pool) {
            problems.require(is_made_of(pool, "-._/"), "spec.pool must be the name of a resource pool");
            self.pool = Some(pool.to_owned());
            self.fix("spec.pool", pool);
        }
    }

    /// Comes last, since it wins over the other fields.
    pub fn additional_config(&mut self, config: &Option<BTreeMap<String, String>>, problems: &mut Problems) {
        for (option, value) in config.iter().flatten() {
            let setting = match option.as_str() {
                "tags" => {
                    let tags = value.split([';', ',', ' ']).filter(|tag| !tag.is_empty());
                    self.add_tags("spec.additionalConfig.tags", tags, problems);
                    continue;
                }
                "description" => Setting::Notes(value.clone()),
                "cipassword" => Setting::Password(Password::inline(value)),
                _ => Setting::Raw(value.clone()),
            };
            let allowed =
                is_made_of(option, "-_") && !RESERVED.contains(&option.as_str()) && !value.trim().is_empty();
            problems.require(
                allowed,
                format!("spec.additionalConfig.{option} is empty, or is not an option that can be set"),
            );
            self.disks.retain(|disk| disk.slot.id() != *option);
            match Disk::from_option(option, value) {
                Some(disk) => self.disks.push(disk),
                None => drop(self.settings.insert(option.clone(), setting)),
            }
        }
    }

    fn add_tags<'a>(&mut self, field: &str, tags: impl Iterator<Item = &'a str>, problems: &mut Problems) {
        for tag in tags {
            problems.require(
                is_tag(tag),
                format!("{field} may hold only letters, digits, '_', '-', '+' and '.'"),
            );
            self.tags.insert(tag.to_lowercase());
        }
    }
}

/// The keys that the network devices of containers and VMs share. A `vlan` of 0 is none.
pub fn link_keys(at: &str, vlan: Option<i64>, mtu: Option<i64>, problems: &mut Problems) -> Vec<Key> {
    let mut key = |key, field: &str, number: Option<i64>, range| {
        let value = problems.number(&format!("{at}.{field}"), number, range);
        number.map(|_| (key, value.map(|value| value.to_string())))
    };
    [key("tag", "vlan", vlan, 1..=4094), key("mtu", "mtu", mtu, 576..=65_520)].into_iter().flatten().collect()
}
