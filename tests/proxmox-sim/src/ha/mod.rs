//! High availability: what is configured, and what the HA manager makes of it.

mod manager;
pub mod placement;

use std::collections::BTreeMap;
use std::time::Instant;

pub use manager::{Command, Service};

use crate::error::{Result, fail_if};
use crate::world::World;
use crate::{Config, Guest, GuestKind, Simulator};

/// The entries of one configuration file, by their ids.
pub type Sections = BTreeMap<String, Config>;

#[derive(Default)]
pub struct Ha {
    /// By ids such as `vm:100`.
    pub resources: Sections,
    pub groups: Sections,
    pub rules: Sections,
    /// The resources that the manager has taken up, by the same ids.
    pub services: BTreeMap<String, Service>,
    /// What waits for the manager's next round.
    pub commands: Vec<(String, Command)>,
    last_round: Option<Instant>,
}

impl Ha {
    /// The state that a resource is to be in.
    pub fn requested(&self, sid: &str) -> Option<&str> {
        let state = self.resources.get(sid)?.get("state").map(String::as_str);
        Some(state.filter(|state| *state != "enabled").unwrap_or("started"))
    }

    /// The state that the manager has it in.
    pub fn state(&self, sid: &str) -> Option<&'static str> {
        self.services.get(sid).map(Service::state)
    }

    pub fn is_managed(&self, sid: &str) -> bool {
        self.requested(sid).is_some_and(|state| state != "ignored")
    }

    pub fn check_not_in_error(&self, sid: &str) -> Result {
        fail_if!(
            self.is_managed(sid) && self.state(sid) == Some("error"),
            "service '{sid}' in error state, must be disabled and fixed first"
        );
        Ok(())
    }

    /// Does nothing to a guest that is no resource.
    pub fn request(&mut self, sid: &str, state: &str) {
        if let Some(resource) = self.resources.get_mut(sid) {
            resource.insert("state".into(), state.into());
        }
    }

    /// Takes a resource out of the rules. Only a rule that is left empty goes too.
    pub fn purge_from_rules(&mut self, sid: &str) {
        self.rules.retain(|_, rule| {
            let rest: Vec<_> = placement::members(rule).into_iter().filter(|other| *other != sid).collect();
            let rest = rest.join(",");
            let is_kept = !rest.is_empty();
            rule.insert("resources".into(), rest);
            is_kept
        });
    }
}

pub fn sid(guest: &Guest) -> String {
    match guest.kind {
        GuestKind::Container => format!("ct:{}", guest.vmid),
        GuestKind::Vm => format!("vm:{}", guest.vmid),
    }
}

impl World {
    pub fn ha_guest(&self, sid: &str) -> Option<&Guest> {
        let vmid = sid.split_once(':')?.1.parse().ok()?;
        self.guests.get(&vmid).filter(|guest| self::sid(guest) == sid)
    }

    /// Adds or changes a resource, or with `None` removes it.
    pub fn set_ha_resource(&mut self, sid: &str, resource: Option<Config>) {
        match resource {
            Some(resource) => self.ha.resources.insert(sid.to_owned(), resource),
            None => self.ha.resources.remove(sid),
        };
        let is_managed = self.ha.is_managed(sid);
        if let Some(guest) = self.guests.values_mut().find(|guest| self::sid(guest) == sid) {
            guest.ha_managed = is_managed;
        }
    }

    pub fn purge_ha_resource(&mut self, vmid: u32) {
        if let Some(sid) = self.guests.get(&vmid).map(sid) {
            self.set_ha_resource(&sid, None);
            self.ha.purge_from_rules(&sid);
        }
    }
}

/// # High availability
impl Simulator {
    /// The options of each HA resource, by ids such as `vm:100`.
    pub fn ha_resources(&self) -> BTreeMap<String, Config> {
        self.world().ha.resources.clone()
    }

    /// The options of each HA group, which only PVE 8 has.
    pub fn ha_groups(&self) -> BTreeMap<String, Config> {
        self.world().ha.groups.clone()
    }

    /// The options of each HA rule, which only PVE 9 has.
    pub fn ha_rules(&self) -> BTreeMap<String, Config> {
        self.world().ha.rules.clone()
    }

    /// The state that the HA manager has a guest in, such as `started`, `recovery` or `error`.
    pub fn ha_state(&self, vmid: u32) -> Option<&'static str> {
        let world = self.world();
        world.ha.state(&sid(world.guests.get(&vmid)?))
    }
}
