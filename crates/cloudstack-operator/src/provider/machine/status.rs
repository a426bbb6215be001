//! What a CloudStackMachine records about its VM.

use anyhow::Result;
use k8s_openapi::api::core::v1::NodeAddress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::ownership::{Found, VM_CLAIM};
use crate::api::{CloudStackFailureDomain, CloudStackMachine};
use crate::cloudstack::compute::Vm;
use crate::provider::domains;
use crate::provider::operations::State;

/// `kubectl replace` drops what the provider wrote in the spec, and leaves the status.
pub fn restore_spec(object: &mut CloudStackMachine) {
    let Some(status) = &object.status else { return };
    if object.spec.instance_id.is_empty() {
        object.spec.instance_id = status.instance_id.clone();
    }
    if object.spec.failure_domain_name.is_empty() {
        object.spec.failure_domain_name = status.failure_domain.clone();
    }
}

/// Whether Cluster API has been given this VM, so that no other may take its place.
pub fn was_provisioned(object: &CloudStackMachine) -> bool {
    !object.spec.provider_id.is_empty() || object.status.as_ref().is_some_and(|status| status.ready)
}

/// Whether the object says so in the words of both contracts.
pub fn says_provisioned(object: &CloudStackMachine) -> bool {
    !object.spec.provider_id.is_empty()
        && object.status.as_ref().is_some_and(|status| status.ready && status.initialization.provisioned)
}

pub fn record_provisioned(object: &mut CloudStackMachine, vm: &Vm) {
    object.spec.provider_id = format!("cloudstack:///{}", vm.id);
    let status = object.status.get_or_insert_default();
    status.ready = true;
    status.initialization.provisioned = true;
}

pub fn record_placement(object: &mut CloudStackMachine, domain: &CloudStackFailureDomain) {
    object.labels_mut().insert(domains::LABEL.to_owned(), domain.name_any());
    object.spec.failure_domain_name = domain.spec.name.clone();
}

pub fn record(object: &mut CloudStackMachine, found: &Found, domain: &CloudStackFailureDomain) -> Result<()> {
    match found {
        Found::Own(vm) => {
            record_placement(object, domain);
            record_vm(object, vm);
            // The ID has taken the claim's place.
            State::edit(object, |state| state.claims.remove(VM_CLAIM))?;
        }
        Found::Nothing if was_provisioned(object) => record_state(object, "Gone"),
        Found::Nothing | Found::Stranger(_) => {}
    }
    Ok(())
}

fn record_vm(object: &mut CloudStackMachine, vm: &Vm) {
    object.spec.instance_id = vm.id.clone();
    record_state(object, &vm.state);
    let internal =
        |address: &str| NodeAddress { address: address.to_owned(), type_: "InternalIP".to_owned() };
    let status = object.status.get_or_insert_default();
    status.instance_id = vm.id.clone();
    status.addresses = vm.addresses().map(internal).collect();
    status.failure_domain = object.spec.failure_domain_name.clone();
}

fn record_state(object: &mut CloudStackMachine, state: &str) {
    let status = object.status.get_or_insert_default();
    if status.instance_state != state {
        status.instance_state = state.to_owned();
        status.instance_state_last_updated = Some(Time(Timestamp::now()));
    }
}
