//! What the kinds that stand for a guest have in common.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Gauges, Object, Pass, async_trait};

use super::wanted::{MAY_USE, Wanted};
use crate::api::{ConnectionRef, GuestStatus, Image};
use crate::policy::Policy;
use crate::problems::Problems;
use crate::pve::GuestKind;
use crate::settings::Settings;
use crate::task::Record;

/// Set to `true` by `import`, whose manifests describe a guest as it was some time ago.
pub const ADOPT_AS_IS: &str = "proxmox.alperen.cloud/adopt-as-is";

/// A kind whose objects each stand for one guest.
#[async_trait]
pub trait GuestObject: Object {
    const KIND: GuestKind;
    const IS_TEMPLATE: bool = false;

    fn basics(&self) -> Basics<'_>;

    fn status_mut(&mut self) -> StatusFields<'_>;

    /// Checks the spec, and reads what it refers to.
    async fn wanted(pass: &mut Pass<Self>, settings: &Settings) -> Result<Wanted>;

    fn measure(objects: impl Iterator<Item = Self>, gauges: &mut Gauges);

    /// The OCI image that status says the guest runs.
    fn applied_image(&self) -> Option<Image> {
        None
    }

    fn set_applied_image(&mut self, _image: Option<&Image>) {}

    /// What the object asks for apart from its kind's own fields.
    fn wanted_basics(
        &self,
        node_field: &str,
        node: &str,
        nodes: &[String],
        problems: &mut Problems,
    ) -> Wanted {
        let node = if node.is_empty() && !nodes.is_empty() {
            String::new()
        } else {
            problems.dns_name(node_field, node)
        };
        let annotation = |name: &str| self.annotations().get(name).map_or("", |value| value.trim());
        let may_use = annotation(MAY_USE).split([',', ' ']).filter(|item| !item.is_empty());
        let name = problems.dns_name("spec.name", self.basics().name);
        Wanted {
            set: self.set_name().map(str::to_owned),
            protected: self.basics().protected,
            is_template: Self::IS_TEMPLATE,
            nodes: nodes.iter().map(|node| problems.dns_name("spec.nodes", node)).collect(),
            // The runtime runs no pass with an unknown mode.
            policy: Policy::of(self).unwrap_or(Policy::Disable),
            generation: self.meta().generation.unwrap_or_default(),
            may_use: may_use.map(str::to_lowercase).collect(),
            adopts_as_is: annotation(ADOPT_AS_IS) == "true",
            ..Wanted::new(Self::KIND, name, node)
        }
    }

    /// The set that it is a member of.
    fn set_name(&self) -> Option<&str> {
        let mut owners = self.owner_references().iter();
        Some(&owners.find(|owner| owner.controller == Some(true) && owner.kind == "VirtualMachineSet")?.name)
    }

    /// Takes the record from status if the annotation has lost it, as it does to `kubectl replace`.
    fn recover_record(&mut self) -> Result<()> {
        let copy = self.status_mut().record.clone();
        Record::of_or_copy(self, copy.as_deref()).store(self)
    }

    fn copy_record_to_status(&mut self) {
        // A dry run cannot store the time, and would find a new one on every pass.
        let record = Record { missing_since: None, ..Record::of(self) };
        *self.status_mut().record = record.vmid.and_then(|_| serde_json::to_string(&record).ok());
    }
}

/// All that finding and destroying a guest needs, so that neither depends on a valid spec.
pub struct Basics<'a> {
    pub name: &'a str,
    pub connection: &'a Option<ConnectionRef>,
    pub protected: bool,
    pub pool: Option<&'a str>,
    pub shutdown_timeout: Option<u64>,
    pub status: Option<&'a GuestStatus>,
}

pub struct StatusFields<'a> {
    pub guest: &'a mut Option<GuestStatus>,
    pub last_observed: &'a mut Option<String>,
    pub record: &'a mut Option<String>,
}
