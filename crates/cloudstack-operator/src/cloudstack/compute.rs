//! VMs, their volumes and affinity groups.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::reply::boolean;
use super::{Change, Client, Error, Named, Reference};

/// The detail that says whose a VM is. Unlike a tag, it is stored by the call that makes the VM.
pub const OWNER_DETAIL: &str = "capi-owner";

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Vm {
    pub id: String,
    pub name: String,
    pub state: String,
    nic: Vec<Nic>,
    details: Details,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Nic {
    ipaddress: String,
    isdefault: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
struct Details {
    #[serde(rename = "capi-owner")]
    owner: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub id: String,
    pub name: String,
    /// `ROOT` or `DATADISK`.
    #[serde(rename = "type")]
    pub kind: String,
    state: String,
    virtualmachineid: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct AffinityGroup {
    #[serde(flatten)]
    pub named: Named,
    #[serde(rename = "virtualmachineIds")]
    pub members: Vec<String>,
}

/// What a VM is made with. Empty texts are left out.
#[derive(Default)]
pub struct NewVm<'a> {
    pub name: &'a str,
    pub display_name: &'a str,
    pub zone_id: &'a str,
    pub offering_id: &'a str,
    pub template_id: &'a str,
    pub disk_offering_id: &'a str,
    pub disk_gigabytes: Option<i64>,
    pub key_pair: &'a str,
    pub affinity_group_ids: &'a [String],
    /// A network's ID and a fixed address, for each NIC.
    pub nics: Vec<(&'a str, &'a str)>,
    pub details: BTreeMap<String, String>,
    /// In base64.
    pub user_data: &'a str,
}

impl AsRef<Named> for AffinityGroup {
    fn as_ref(&self) -> &Named {
        &self.named
    }
}

impl Vm {
    pub fn is_running(&self) -> bool {
        matches!(self.state.as_str(), "Running" | "Migrating")
    }

    pub fn is_destroyed(&self) -> bool {
        self.state == "Destroyed" || self.is_expunged()
    }

    pub fn is_expunged(&self) -> bool {
        matches!(self.state.as_str(), "Expunging" | "Expunged")
    }

    pub fn owner(&self) -> Option<&str> {
        self.details.owner.as_deref()
    }

    /// The default NIC's address comes first.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let (default, others): (Vec<_>, Vec<_>) = self.nic.iter().partition(|nic| nic.isdefault);
        default
            .into_iter()
            .chain(others)
            .map(|nic| nic.ipaddress.as_str())
            .filter(|address| !address.is_empty())
    }
}

impl Volume {
    /// Whether it has no VM, and is not on its way out.
    pub fn is_detached(&self) -> bool {
        self.virtualmachineid.is_empty()
            && !self.state.starts_with("Destroy")
            && !self.state.starts_with("Expung")
    }
}

impl Client {
    pub async fn vm(&self, id: &str) -> Result<Option<Vm>, Error> {
        let filter = Reference { id, name: "", field: "spec.instanceID" }.filter("name")?;
        Ok(self.vms(&[filter]).await?.into_iter().find(|vm| vm.id.eq_ignore_ascii_case(id)))
    }

    pub async fn vms_named(&self, name: &str, zone_id: &str) -> Result<Vec<Vm>, Error> {
        let mut vms = self.vms(&[("name", name), ("zoneid", zone_id)]).await?;
        vms.retain(|vm| vm.name.eq_ignore_ascii_case(name));
        Ok(vms)
    }

    pub async fn vms_on(&self, network_id: &str) -> Result<Vec<Vm>, Error> {
        self.vms(&[("networkid", network_id), ("listall", "true")]).await
    }

    pub async fn all_vms(&self) -> Result<Vec<Vm>, Error> {
        self.vms(&[]).await
    }

    pub async fn volumes_of(&self, vm_id: &str) -> Result<Vec<Volume>, Error> {
        self.list_own("listVolumes", "volume", &[("virtualmachineid", vm_id)]).await
    }

    pub async fn volume(&self, id: &str) -> Result<Option<Volume>, Error> {
        let volumes: Vec<Volume> = self.list_own("listVolumes", "volume", &[("id", id)]).await?;
        Ok(volumes.into_iter().find(|volume| volume.id == id))
    }

    pub async fn may_expunge(&self) -> Result<bool, Error> {
        let reply = self.call("listCapabilities", &[]).await?;
        let capability = reply.body.get("capability").ok_or_else(|| reply.garbled())?;
        Ok(boolean(&capability["allowuserexpungerecovervm"]) == Some(true))
    }

    pub async fn affinity_group(&self, group: Reference<'_>) -> Result<Option<AffinityGroup>, Error> {
        let rows = self.list_own("listAffinityGroups", "affinitygroup", &[group.filter("name")?]).await?;
        group.choose("affinity group", rows)
    }

    /// Without `details=nics`, the server also gathers statistics for each row.
    async fn vms(&self, filters: &[(&str, &str)]) -> Result<Vec<Vm>, Error> {
        self.list_own("listVirtualMachines", "virtualmachine", &[filters, &[("details", "nics")]].concat())
            .await
    }
}

pub fn deploy(vm: &NewVm<'_>) -> Change {
    let params = [
        ("name", vm.name),
        ("displayname", vm.display_name),
        ("zoneid", vm.zone_id),
        ("serviceofferingid", vm.offering_id),
        ("templateid", vm.template_id),
        ("diskofferingid", vm.disk_offering_id),
        ("size", &vm.disk_gigabytes.map(|size| size.to_string()).unwrap_or_default()),
        ("keypair", vm.key_pair),
        ("affinitygroupids", &vm.affinity_group_ids.join(",")),
        ("userdata", vm.user_data),
    ];
    let mut change = Change::new("deployVirtualMachine", &params).in_project();
    for (key, value) in &vm.details {
        change = change.with(format!("details[0].{key}"), value);
    }
    if vm.nics.iter().all(|(_, address)| address.is_empty()) {
        let ids: Vec<_> = vm.nics.iter().map(|(network_id, _)| *network_id).collect();
        return change.with("networkids", ids.join(","));
    }
    for (index, (network_id, address)) in vm.nics.iter().enumerate() {
        change = change.with(format!("iptonetworklist[{index}].networkid"), *network_id);
        change = change.with(format!("iptonetworklist[{index}].ip"), *address);
    }
    change
}

/// Data disks other than `volume_id` are detached, and stay.
pub fn destroy(vm_id: &str, volume_id: Option<&str>, expunge: bool) -> Change {
    let params =
        [("id", vm_id), ("volumeids", volume_id.unwrap_or_default()), ("expunge", &expunge.to_string())];
    Change::new("destroyVirtualMachine", &params)
}

pub fn delete_volume(id: &str) -> Change {
    Change::new("deleteVolume", &[("id", id)])
}

pub fn create_affinity_group(name: &str, kind: &str) -> Change {
    Change::new("createAffinityGroup", &[("name", name), ("type", kind)]).in_project()
}

pub fn delete_affinity_group(id: &str) -> Change {
    Change::new("deleteAffinityGroup", &[("id", id)])
}
