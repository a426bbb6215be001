//! The commands of the Kubernetes Service, for `ExternalManaged` clusters only.

use std::net::IpAddr;
use std::time::SystemTime;

use serde::Deserialize;

use super::reply::{boolean, refusal};
use super::{Client, Error};

const EXTERNAL: &str = "ExternalManaged";

/// An `ExternalManaged` cluster. No other type leaves this module, because deleting one would destroy its
/// VMs.
#[derive(Deserialize)]
pub struct Entry {
    pub id: String,
    pub name: String,
    /// Such as `2030-01-02T03:04:05+0000`.
    #[serde(default)]
    pub created: String,
    #[serde(default)]
    clustertype: String,
    #[serde(default)]
    virtualmachines: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    id: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct NewEntry {
    pub name: String,
    pub description: String,
    pub zone_id: String,
    /// May be empty.
    pub network_id: String,
    pub load_balancer: Option<IpAddr>,
}

/// A create that the server has accepted. The entry is listed from then on, even while its job is pending.
pub struct Accepted {
    pub entry_id: String,
    pub job_id: String,
}

pub enum Job {
    Pending,
    Succeeded,
    Failed(Error),
    /// The server has forgotten it, or does not show it to this user.
    Unknown,
}

impl Entry {
    /// An expunged VM is no member, although the server still counts it.
    pub fn has_member(&self, vm_id: &str) -> bool {
        self.virtualmachines.iter().any(|vm| vm.id.eq_ignore_ascii_case(vm_id))
    }

    pub fn is_empty(&self) -> bool {
        self.virtualmachines.is_empty()
    }
}

impl Client {
    pub async fn require_cks(&self) -> Result<(), Error> {
        let reply = self.call("listCapabilities", &[]).await?;
        let capability = reply.body.get("capability").ok_or_else(|| reply.garbled())?;
        if let Some(version) = capability["cloudstackversion"].as_str().filter(|version| is_too_old(version))
        {
            return Err(Error::CksUnavailable(format!("it needs CloudStack 4.19 or later, not {version}")));
        }
        match boolean(&capability["kubernetesserviceenabled"]) {
            Some(false) => Err(Error::plugin_disabled()),
            _ => Ok(()),
        }
    }

    /// The entry with this ID, unless it is deleted or out of this user's sight.
    pub async fn entry(&self, id: &str) -> Result<Option<Entry>, Error> {
        if !is_uuid(id) {
            return Ok(None);
        }
        for project_id in self.scopes() {
            let rows = match self.entries(("id", id), project_id).await {
                Err(error) if error.is_unknown(id) => return Ok(None),
                rows => rows?,
            };
            if let Some(entry) = rows.into_iter().find(|entry| entry.id.eq_ignore_ascii_case(id)) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// The server allows any number of entries with one name.
    pub async fn entries_named(&self, name: &str) -> Result<Vec<Entry>, Error> {
        let mut found = Vec::new();
        for project_id in self.scopes() {
            found.extend(self.entries(("name", name), project_id).await?);
        }
        found.retain(|entry| entry.name == name);
        Ok(found)
    }

    /// The owner is the project, or else the caller. Naming an account would override the project.
    pub async fn create_entry(&self, new: &NewEntry, expiry: SystemTime) -> Result<Accepted, Error> {
        let address = new.load_balancer.map(|address| address.to_string()).unwrap_or_default();
        let params = [
            ("name", &*new.name),
            ("description", &new.description),
            ("clustertype", EXTERNAL),
            ("size", "0"),
            ("zoneid", &new.zone_id),
            ("networkid", &new.network_id),
            ("externalloadbalanceripaddress", &address),
            ("projectid", self.project_id.as_deref().unwrap_or_default()),
        ];
        let reply = self.call_by(expiry, "createKubernetesCluster", &params).await?;
        Ok(Accepted { entry_id: reply.field("id")?, job_id: reply.field("jobid")? })
    }

    /// Returns the job's ID. `cleanup` and `expunge` must never be sent: they destroy the member VMs.
    pub async fn delete_entry(&self, entry: &Entry) -> Result<String, Error> {
        self.call("deleteKubernetesCluster", &[("id", &entry.id)]).await?.field("jobid")
    }

    pub async fn add_control_node(&self, entry: &Entry, vm_id: &str) -> Result<(), Error> {
        self.add_member(entry, vm_id, "true").await
    }

    pub async fn add_worker(&self, entry: &Entry, vm_id: &str) -> Result<(), Error> {
        self.add_member(entry, vm_id, "false").await
    }

    /// Succeeds if the VM is no member afterwards, whatever the reason.
    pub async fn remove_member(&self, entry: &Entry, vm_id: &str) -> Result<(), Error> {
        let command = "removeVirtualMachinesFromKubernetesCluster";
        let reply = self.call(command, &[("id", &entry.id), ("virtualmachineids", vm_id)]).await;
        // A VM that is expunged meanwhile fails this command for good, and a refusal can come as HTTP 200. So
        // the entry is the judge, and the reply only explains.
        if !self.entry(&entry.id).await?.is_some_and(|entry| entry.has_member(vm_id)) {
            return Ok(());
        }
        let body = reply?.body;
        let result = body.as_object().into_iter().flat_map(|body| body.values()).find_map(|rows| rows.get(0));
        let text = result.and_then(|result| result["displaytext"].as_str()).unwrap_or("no reason given");
        Err(Error::refusal(command, 200, format!("the VM is still a member ({text})")))
    }

    pub async fn job(&self, id: &str) -> Result<Job, Error> {
        let command = "queryAsyncJobResult";
        let reply = match self.call(command, &[("jobid", id)]).await {
            Err(Error::Refused { code: 430..=432 | 531, .. }) => return Ok(Job::Unknown),
            reply => reply?,
        };
        Ok(match reply.field::<u8>("jobstatus")? {
            0 => Job::Pending,
            1 if boolean(&reply.body["jobresult"]["success"]) != Some(false) => Job::Succeeded,
            _ => Job::Failed(
                refusal("the job", &reply.body["jobresult"])
                    .unwrap_or_else(|| Error::refusal("the job", 200, "no reason given".to_owned())),
            ),
        })
    }

    async fn add_member(&self, entry: &Entry, vm_id: &str, control_node: &str) -> Result<(), Error> {
        let command = "addVirtualMachinesToKubernetesCluster";
        let params = [("id", &*entry.id), ("virtualmachineids", vm_id), ("iscontrolnode", control_node)];
        match self.call(command, &params).await {
            Ok(reply) if boolean(&reply.body["success"]) == Some(true) => Ok(()),
            Ok(_) => Err(Error::refusal(command, 200, "it did not report success".to_owned())),
            Err(error) if error.says("Invalid VM ID") || error.is_unknown(vm_id) => {
                Err(Error::UnknownVm(vm_id.to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    /// The project, and then the account itself, where CAPC leaves the entries that it meant for a project.
    fn scopes(&self) -> impl Iterator<Item = &str> {
        self.project_id.as_deref().into_iter().chain([""])
    }

    async fn entries(&self, filter: (&str, &str), project_id: &str) -> Result<Vec<Entry>, Error> {
        let params = [filter, ("clustertype", EXTERNAL), ("projectid", project_id)];
        let mut rows: Vec<Entry> = self.list("listKubernetesClusters", "kubernetescluster", &params).await?;
        rows.retain(|entry| entry.clustertype == EXTERNAL);
        Ok(rows)
    }
}

/// Anything else could be read by the server as a list of IDs, or as a database key.
pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

/// A version that cannot be read gets the benefit of the doubt, since "too old" ends a clean-up.
fn is_too_old(version: &str) -> bool {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (4, 19))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        for version in ["4.18.2.0", "4.9.0", "3.20"] {
            assert!(is_too_old(version), "{version}");
        }
        for version in ["4.19.0.0", "4.22.1.0-SNAPSHOT", "4.100", "24.0.0", "", "custom"] {
            assert!(!is_too_old(version), "{version}");
        }
    }

    #[test]
    fn only_one_whole_uuid_is_an_id() {
        let id = "00000000-0000-4000-8000-0000000000Ab";
        assert!(is_uuid(id));
        for text in ["", "7", &format!("{id},{id}"), &format!(" {id}"), &id.replace('A', "g")] {
            assert!(!is_uuid(text), "{text}");
        }
    }
}
