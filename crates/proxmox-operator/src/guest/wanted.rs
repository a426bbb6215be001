//! A checked spec, in Proxmox's terms. What it has never mentioned is left as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use reconcile_core::{Outcome, digest};
use secrecy::{SecretSlice, SecretString};

use crate::api::{GuestOptions, HighAvailability, Image, PowerState, RebootPolicy, Rollback};
use crate::policy::Policy;
use crate::problems::{Problems, given, is_made_of, is_tag};
use crate::pve::{GuestKind, Params, Properties, Vmid, backed_up_vmid, is_drive};
use crate::task::{Placement, Record};

/// Lists what outside its own guest the object may use: VMIDs, and `host`.
pub const MAY_USE: &str = "proxmox.alperen.cloud/may-use";
/// The field that names the guest to clone.
pub const TEMPLATE_FIELD: &str = "spec.template.name";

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

#[derive(Clone, Debug)]
pub struct Wanted {
    pub kind: GuestKind,
    pub name: String,
    /// Empty if the choice among `nodes` is ours.
    pub node: String,
    /// The nodes that the guest may be put on. Empty for any.
    pub nodes: BTreeSet<String>,
    /// From the connection.
    pub drained_nodes: BTreeSet<String>,
    pub allows_migration: bool,
    pub high_availability: Option<HighAvailability>,
    /// The name of the set that the object is a member of.
    pub set: Option<String>,
    pub source: Source,
    /// The template that the guest's root disk must be from, if another is a reason to replace it.
    pub required_template: Option<String>,
    pub user_data: Option<UserData>,
    pub rollback: Option<RollbackRequest>,
    pub is_linked_clone: bool,
    /// By option.
    pub settings: BTreeMap<String, Setting>,
    pub disks: Vec<Disk>,
    /// The devices that the spec lists one by one, and that go when they leave their list.
    pub devices: BTreeSet<String>,
    pub tags: BTreeSet<String>,
    /// A tag that only a new guest gets.
    pub first_tag: Option<String>,
    pub needs_cloud_init_drive: bool,
    /// Parameters that only a creation takes.
    pub creation: Params,
    /// Digests of the fields that count only at creation.
    pub fixed: BTreeMap<String, String>,
    pub vmids: Option<RangeInclusive<Vmid>>,
    pub power: Option<PowerState>,
    pub auto_start: bool,
    pub reboot: RebootPolicy,
    pub shutdown_timeout: Option<u64>,
    pub pool: Option<String>,
    pub protected: bool,
    pub is_template: bool,
    pub policy: Policy,
    pub generation: i64,
    /// From the annotation [`MAY_USE`].
    pub may_use: BTreeSet<String>,
    /// Whether an adoption leaves even CPU, memory and power as they are.
    pub adopts_as_is: bool,
    /// How long a guest that has vanished is waited for.
    pub recreate_after: Duration,
    /// A sentence for each field that cannot be honoured.
    pub unsupported: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// The object is only for a guest that exists.
    Nothing,
    Clone(String),
    Image(Image),
    Archive(String),
    Backup(String),
    Scratch,
    /// A disk image to import to `storage`, once there is nothing to wait for.
    CloudImage {
        volume: String,
        storage: String,
        wait: Option<Outcome>,
    },
}

#[derive(Clone, Debug)]
pub struct UserData {
    pub storage: String,
    pub content: SecretSlice<u8>,
}

impl UserData {
    pub fn new(storage: String, content: &[u8]) -> Self {
        Self { storage, content: content.to_vec().into() }
    }
}

#[derive(Clone, Debug)]
pub struct RollbackRequest {
    pub snapshot: String,
    /// In seconds since 1970.
    pub requested_at: i64,
    /// Then it came with a manifest or a backup, and was meant for an earlier object.
    pub is_older_than_object: bool,
}

#[derive(Clone, Debug)]
pub enum Setting {
    /// A whole value, and the one that an absent option stands for.
    Value(String, Option<&'static str>),
    /// Some keys of a property string.
    Keys {
        keys: Vec<Key>,
        /// The key that may be left out of its item.
        bare_key: &'static str,
        /// What a new device starts from.
        base: String,
    },
    /// A VM's network device.
    Nic {
        model: String,
        bridge: String,
        keys: Vec<Key>,
    },
    /// A value as the user typed it, which Proxmox may complete or reorder.
    Raw(String),
    /// What people read in the notes, beside our mark.
    Notes(String),
    Password(Password),
    /// Some of a container's environment variables, and the names of those that come from Secrets.
    Variables {
        values: BTreeMap<String, Password>,
        from_secrets: Vec<String>,
    },
}

/// A key of a property string and its value. `None` is one that must be absent or off.
pub type Key = (&'static str, Option<String>);

#[derive(Clone, Debug)]
pub struct Password {
    pub value: SecretString,
    /// Changes when the value may have. It is stored on the object, so it must not give a Secret's value away.
    pub version: String,
}

impl Password {
    /// For one that is in the spec anyway.
    pub fn inline(value: &str) -> Self {
        Self { value: value.into(), version: short_digest(value) }
    }
}

#[derive(Clone, Debug)]
pub struct Disk {
    pub slot: Slot,
    pub storage: Option<String>,
    pub gib: Option<u64>,
    /// The field that sets the size.
    pub field: String,
    /// Further keys of its option, such as `discard`.
    pub flags: BTreeMap<String, String>,
    /// Whether it comes from `additionalConfig` and not from a list.
    pub is_additional: bool,
}

impl Disk {
    pub fn new(slot: Slot, storage: Option<String>, gib: Option<u64>, field: String) -> Self {
        Self { slot, storage, gib, field, flags: BTreeMap::new(), is_additional: false }
    }

    /// From an option such as `scsi1: local-lvm:40,discard=on`, which asks for a disk and names no volume.
    fn from_option(option: &str, value: &str) -> Option<Self> {
        let drive = Properties::parse(value);
        let (storage, gib) = drive.volume()?.split_once(':')?;
        let gib = gib.parse::<u32>().ok().filter(|gib| *gib > 0 && is_drive(option))?;
        let flags = drive.items().filter_map(|(key, value)| Some((key?.to_owned(), value.to_owned())));
        Some(Self {
            slot: Slot::Option(option.to_owned()),
            storage: Some(storage.to_owned()),
            gib: Some(gib.into()),
            is_additional: true,
            field: format!("the size in spec.additionalConfig.{option}"),
            flags: flags.filter(|(key, _)| !matches!(key.as_str(), "file" | "volume" | "size")).collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Slot {
    Option(String),
    /// A container's disk is known by its path, so that shortening the list cannot move data to another path.
    Mount(String),
}

impl Slot {
    pub fn id(&self) -> String {
        match self {
            Self::Option(option) => option.clone(),
            Self::Mount(path) => format!("mount:{path}"),
        }
    }
}

impl Wanted {
    pub fn new(kind: GuestKind, name: String, node: String) -> Self {
        Self {
            kind,
            name,
            node,
            nodes: BTreeSet::new(),
            drained_nodes: BTreeSet::new(),
            allows_migration: false,
            high_availability: None,
            set: None,
            source: Source::Nothing,
            required_template: None,
            user_data: None,
            rollback: None,
            is_linked_clone: false,
            settings: BTreeMap::new(),
            disks: Vec::new(),
            devices: BTreeSet::new(),
            tags: BTreeSet::new(),
            first_tag: None,
            needs_cloud_init_drive: false,
            creation: Params::new(),
            fixed: BTreeMap::new(),
            vmids: None,
            power: None,
            auto_start: false,
            reboot: RebootPolicy::Automatic,
            shutdown_timeout: None,
            pool: None,
            protected: false,
            is_template: false,
            policy: Policy::Reconcile,
            generation: 0,
            may_use: BTreeSet::new(),
            adopts_as_is: false,
            recreate_after: Duration::ZERO,
            unsupported: Vec::new(),
        }
    }

    pub fn image(&self) -> Option<&Image> {
        if let Source::Image(image) = &self.source { Some(image) } else { None }
    }

    pub fn allows_node(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.contains(node)
    }

    /// Whether the guest is to return to `node` whenever it can.
    pub fn fails_back(&self) -> bool {
        self.high_availability.as_ref().is_some_and(|ha| ha.failback == Some(true))
    }

    pub fn placement(&self) -> Placement {
        Placement { node: self.node.clone(), nodes: self.nodes.clone() }
    }

    /// The template that the guest is due to get a new root disk from.
    pub fn replacement_for(&self, record: &Record) -> Option<&str> {
        let template = self.required_template.as_deref()?;
        let digest = short_digest(template);
        let keeps_restored_root = record.restored_under.as_ref() == Some(&digest);
        let is_held = self.protected || self.reboot == RebootPolicy::Manual || keeps_restored_root;
        (!is_held && *record.fixed.get(TEMPLATE_FIELD)? != digest).then_some(template)
    }

    /// The name of the clone that a VM's new root disk is taken from.
    pub fn helper_name(&self) -> String {
        format!("{}-next", self.name)
    }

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

    pub fn password_version(&self) -> Option<String> {
        let Setting::Password(password) = self.settings.get("cipassword")? else { return None };
        Some(password.version.clone())
    }

    /// Whether any field of the spec names this option or disk.
    pub fn names(&self, id: &str) -> bool {
        self.devices.contains(id)
            || self.settings.contains_key(id)
            || self.disks.iter().any(|disk| disk.slot.id() == id)
    }

    pub fn set(&mut self, option: &str, value: Option<impl ToString>, default: Option<&'static str>) {
        self.settings
            .extend(value.map(|value| (option.to_owned(), Setting::Value(value.to_string(), default))));
    }

    pub fn device(&mut self, option: String, setting: Setting) {
        self.devices.insert(option.clone());
        self.settings.insert(option, setting);
    }

    /// Notes a field that counts only at creation, so that a later edit can be reported.
    pub fn fix(&mut self, field: &str, value: &str) {
        self.fixed.insert(field.to_owned(), short_digest(value));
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

pub fn short_digest(text: &str) -> String {
    digest(text)[..8].to_owned()
}
