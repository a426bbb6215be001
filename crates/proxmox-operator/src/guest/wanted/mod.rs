//! A checked spec, in Proxmox's terms. What it has never mentioned is left as it is.

mod fields;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use reconcile_core::{Outcome, digest};
use secrecy::SecretSlice;

pub use self::fields::link_keys;
pub use self::settings::{Disk, Key, Password, Setting, Slot};
use crate::api::{HighAvailability, Image, PowerState, RebootPolicy};
use crate::policy::Policy;
use crate::pve::{GuestKind, Params, Vmid};
use crate::task::{Placement, Record};

/// Lists what outside its own guest the object may use: VMIDs, and `host`.
pub const MAY_USE: &str = "proxmox.alperen.cloud/may-use";
/// The field that names the guest to clone.
pub const TEMPLATE_FIELD: &str = "spec.template.name";
/// The field that names the image of a template.
pub const IMAGE_FIELD: &str = "spec.imageConfig";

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

    /// Whether the spec names another image than the template was made from.
    pub fn has_other_image(&self, record: &Record) -> bool {
        self.fixed.get(IMAGE_FIELD) != record.fixed.get(IMAGE_FIELD)
    }

    /// The name of the clone that a VM's new root disk is taken from.
    pub fn helper_name(&self) -> String {
        format!("{}-next", self.name)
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
}

pub fn short_digest(text: &str) -> String {
    digest(text)[..8].to_owned()
}
