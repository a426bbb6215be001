//! The commands of the Kubernetes Service.
//!
//! Each has two halves. The dispatcher converts parameters and fails with 431 or 531; whatever fails after
//! that, inside the plugin, is rewrapped as 530.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::compute::{self, vm_row};
use super::listing::Listing;
use super::rows::{self, owned_by};
use super::{Call, catalog, jobs};
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::params::Params;
use crate::reply::timestamp;
use crate::seed::{NETWORK_NAME, ZONE_NAME};
use crate::state::{Plugin, Settings, State};
use crate::world::{Account, ClusterType, Entry, Role, Vm, VmState, World, new_uuid, same_name};

const CREATE_CLASS: &str =
    "org.apache.cloudstack.api.command.user.kubernetes.cluster.CreateKubernetesClusterCmd";
const DELETE_CLASS: &str =
    "org.apache.cloudstack.api.command.user.kubernetes.cluster.DeleteKubernetesClusterCmd";

/// The entry exists before the first reply, and stays even if the job fails.
pub(super) fn create(state: &mut State, call: &Call) -> Result<Value> {
    let entry = read_entry(state, call)?;
    in_plugin(&state.settings, || validate(&entry))?;
    state.world.entries.push(entry.clone());
    let id = entry.id.clone();
    let job = jobs::submit(state, call, CREATE_CLASS, move |world, settings| {
        in_plugin(settings, || {
            let entry = world.entry(&entry.id).filter(|entry| !entry.deleted);
            let entry =
                entry.ok_or_else(|| ApiError::invalid("Failed to find Kubernetes cluster with given ID"))?;
            Ok(json!({"kubernetescluster": entry_row(world, settings, entry)}))
        })
    });
    Ok(json!({"id": id, "jobid": job}))
}

pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    let (world, settings, params) = (&state.world, &state.settings, &call.params);
    let listing = Listing::read(params, Some("name"), |id| world.entry(id).is_some())?;
    let scope = ScopeParams::read_with_project(params, world)?;
    let running_wanted = params.text("state")?.is_none_or(|wanted| same_name(wanted, "Running"));
    in_plugin(settings, || {
        let owners = scope.owners(&call.user.account, world)?;
        let wanted_type = cluster_type(settings, params)?;
        let rows = world
            .entries
            .iter()
            .filter(|entry| !entry.deleted && running_wanted && owners.include(&entry.owner))
            .filter(|entry| wanted_type.is_none_or(|wanted| wanted == entry.cluster_type))
            .filter(|entry| listing.matches(&entry.id, &entry.name))
            .map(|entry| entry_row(world, settings, entry));
        listing.reply(settings, "kubernetescluster", rows)
    })
}

/// Only the UUID is checked before the job starts.
pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    let id = call.params.required_entity("id", |id| state.world.entry(id))?.id.clone();
    let asked = call.clone();
    let job = jobs::submit(state, call, DELETE_CLASS, move |world, settings| {
        in_plugin(settings, || delete_now(world, &asked, &id))
    });
    Ok(json!({"jobid": job}))
}

pub(super) fn add_vms(state: &mut State, call: &Call) -> Result<Value> {
    let (id, vms) = read_membership(&state.world, &call.params)?;
    in_plugin(&state.settings, || {
        let refusal = "VM cannot be added to a CloudStack managed Kubernetes cluster";
        let entry = external_entry(&mut state.world, call, &id, refusal)?;
        for vm in &vms {
            if vm.state == VmState::Expunged {
                return Err(ApiError::invalid("Invalid VM ID specified"));
            }
            access::check_owner(&call.user.account, &vm.owner)?;
        }
        for vm in &vms {
            entry.add_member(&vm.id, call.params.flag("iscontrolnode"));
        }
        Ok(json!({"success": true}))
    })
}

pub(super) fn remove_vms(state: &mut State, call: &Call) -> Result<Value> {
    let (id, vms) = read_membership(&state.world, &call.params)?;
    in_plugin(&state.settings, || {
        let refusal = "VM cannot be removed from a CloudStack Managed Kubernetes cluster";
        let entry = external_entry(&mut state.world, call, &id, refusal)?;
        let (members, others): (Vec<&Vm>, Vec<&Vm>) =
            vms.iter().partition(|vm| entry.member(&vm.id).is_some());
        let mut rows = Vec::new();
        for vm in members {
            // The server looks the member up among live VMs and does not check that it found one.
            if vm.state == VmState::Expunged {
                return Err(null_vm(&call.user.account));
            }
            entry.remove_member(&vm.id);
            rows.push(json!({"id": vm.id, "success": true}));
        }
        for vm in others {
            let expunged = vm.state == VmState::Expunged;
            let text = if expunged { "VM is already removed" } else { "VM is not part of the cluster" };
            rows.push(json!({"id": vm.id, "success": false, "displaytext": text}));
        }
        if rows.is_empty() {
            return Err(ApiError::internal("Provided VMs are not part of the CKS cluster"));
        }
        Ok(json!({"count": rows.len(), "removevirtualmachinesfromkubernetesclusterresponse": rows}))
    })
}

fn in_plugin<T>(settings: &Settings, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if settings.plugin != Plugin::On {
        return Err(ApiError::internal("Kubernetes Service plugin is disabled"));
    }
    work().map_err(ApiError::rewrapped)
}

fn read_entry(state: &State, call: &Call) -> Result<Entry> {
    let params = &call.params;
    params.required("name")?;
    if !state.settings.has_external_clusters() {
        params.required("kubernetesversionid")?;
    }
    // This cloud has no Kubernetes versions and no offerings, so any ID of one is unknown.
    params.entity("kubernetesversionid", |_| None::<()>)?;
    params.entity("serviceofferingid", |_| None::<()>)?;
    params.number("size")?;
    Ok(Entry {
        id: new_uuid(),
        name: params.text("name")?.unwrap_or_default().into(),
        description: params.text("description")?.map(Into::into),
        zone_id: params.required_entity("zoneid", catalog::zone)?.into(),
        network_id: rows::filter(call, "networkid", &state.world.infrastructure.networks)?,
        load_balancer_ip: params.text("externalloadbalanceripaddress")?.map(Into::into),
        owner: new_owner(&state.world, call)?,
        cluster_type: cluster_type(&state.settings, params)?.unwrap_or(ClusterType::CloudManaged),
        members: Vec::new(),
        created: SystemTime::now(),
        deleted: false,
    })
}

/// An account wins over a project, and the caller is the default.
fn new_owner(world: &World, call: &Call) -> Result<Arc<Account>> {
    let domain = call.params.entity("domainid", |id| world.domain(id))?;
    let project = call.params.entity("projectid", |id| world.project(id))?;
    let owner = match (call.params.text("account")?, domain) {
        (Some(name), Some(domain)) => world.account_named(name, &domain).ok_or_else(|| {
            ApiError::invalid(format!("Unable to find account by name {name} in domain id={}", domain.id))
        })?,
        (Some(_), None) => {
            return Err(ApiError::invalid("Account must be specified with domainId parameter"));
        }
        (None, _) => project.unwrap_or_else(|| call.user.account.clone()),
    };
    access::check_owner(&call.user.account, &owner)?;
    Ok(owner)
}

fn cluster_type(settings: &Settings, params: &Params) -> Result<Option<ClusterType>> {
    match params.raw("clustertype").filter(|_| settings.has_external_clusters()) {
        None => Ok(None),
        Some("CloudManaged") => Ok(Some(ClusterType::CloudManaged)),
        Some("ExternalManaged") => Ok(Some(ClusterType::ExternalManaged)),
        Some(other) => Err(ApiError::invalid(format!(
            "Unable to resolve cluster type {other} to a supported value (CloudManaged, ExternalManaged)"
        ))),
    }
}

fn validate(entry: &Entry) -> Result<()> {
    if entry.cluster_type == ClusterType::CloudManaged {
        return Err(ApiError::invalid("Unable to find given Kubernetes version in supported versions"));
    }
    if entry.load_balancer_ip.as_ref().is_some_and(|ip| !ip.is_empty() && ip.parse::<IpAddr>().is_err()) {
        return Err(ApiError::invalid("Invalid external load balancer IP address"));
    }
    Ok(())
}

fn delete_now(world: &mut World, call: &Call, id: &str) -> Result<Value> {
    let entry = world.live_entry(id).ok_or_else(|| ApiError::invalid("Invalid cluster id specified"))?;
    access::check_owner(&call.user.account, &entry.owner)?;
    let fate_of_vms = match entry.cluster_type {
        ClusterType::CloudManaged => Some(VmState::Expunged),
        _ if call.params.flag("cleanup") || call.params.flag("expunge") => Some(compute::end_state(call)?),
        ClusterType::ExternalManaged => None,
    };
    entry.deleted = true;
    let members = std::mem::take(&mut entry.members);
    if let Some(end) = fate_of_vms {
        members.iter().for_each(|member| world.set_vm_state(&member.vm_id, end));
    }
    Ok(json!({"success": true}))
}

fn read_membership(world: &World, params: &Params) -> Result<(String, Vec<Vm>)> {
    let id = params.required_entity("id", |id| world.entry(id))?.id.clone();
    Ok((id, params.required_entities("virtualmachineids", |id| world.vm(id).cloned())?))
}

fn external_entry<'a>(world: &'a mut World, call: &Call, id: &str, refusal: &str) -> Result<&'a mut Entry> {
    let entry =
        world.live_entry(id).ok_or_else(|| ApiError::invalid("Invalid Kubernetes cluster ID specified"))?;
    if entry.cluster_type == ClusterType::CloudManaged {
        return Err(ApiError::invalid(refusal));
    }
    access::check_owner(&call.user.account, &entry.owner)?;
    Ok(entry)
}

/// Only a root admin is shown the text of an unexpected exception.
fn null_vm(caller: &Account) -> ApiError {
    ApiError::internal(if caller.is(Role::RootAdmin) {
        r#"Cannot invoke "com.cloud.uservm.UserVm.getUuid()" because "vm" is null"#
    } else {
        "Internal error executing command, please contact your system administrator"
    })
}

fn entry_row(world: &World, settings: &Settings, entry: &Entry) -> Value {
    let control_nodes = entry.members.iter().filter(|member| member.control_node).count();
    let vms = entry.members.iter().filter_map(|member| world.vm(&member.vm_id));
    let vms: Vec<Value> = vms.filter(|vm| vm.state != VmState::Expunged).map(vm_row).collect();
    let row = json!({
        "id": entry.id,
        "name": entry.name,
        "description": entry.description,
        "clustertype": settings.has_external_clusters().then(|| format!("{:?}", entry.cluster_type)),
        "state": "Running",
        "zoneid": entry.zone_id,
        "zonename": ZONE_NAME,
        "networkid": entry.network_id,
        "associatednetworkname": entry.network_id.as_ref().map(|_| NETWORK_NAME),
        "masternodes": control_nodes,
        "controlnodes": control_nodes,
        "size": entry.members.len() - control_nodes,
        "cpunumber": "0",
        "memory": "0",
        "endpoint": "",
        "virtualmachines": vms,
        "autoscalingenabled": false,
        "hasannotations": false,
        "created": timestamp(entry.created),
    });
    owned_by(row, &entry.owner)
}
