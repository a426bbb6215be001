//! Reconciles a VirtualMachineSet: apply the members in range, retire the others, count the ready ones.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};
use serde_json::json;

use crate::api::{PciMode, VirtualMachine, VirtualMachineSet, VirtualMachineSpec};
use crate::metrics;
use crate::policy::Policy;
use crate::problems::{Problems, ensure_readable, given};

const LABEL: &str = "owner";
const MOST_REPLICAS: i64 = 1000;

pub fn controller() -> Controller {
    Controller::new(Sets)
        .finalizer("virtualmachineset.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
        // kubemox's CRD prints the type of the first condition.
        .condition_order(&["Deleting", "ScalingDown", "Reconciling", "Stalled", "Available"])
}

struct Sets;

#[async_trait]
impl Reconciler for Sets {
    type Object = VirtualMachineSet;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSet>) -> Result<Outcome> {
        let wanted = members(pass.object())?;
        let names: BTreeSet<_> = wanted.iter().map(ResourceExt::name_any).collect();
        let surplus = retire(pass, |name| !names.contains(name)).await?;
        if surplus > 0 {
            pass.set_condition(
                "ScalingDown",
                true,
                "ScaledDown",
                format!("Waiting for {surplus} VirtualMachines to go"),
            );
        }

        // One member that cannot be written does not hold up the others.
        let (mut present, mut unready, mut refusal) = (0, Vec::new(), None);
        for member in wanted {
            match pass.apply(member).await {
                Ok(member) => {
                    present += i64::from(member.uid().is_some());
                    unready.extend(why_not_ready(&member));
                }
                Err(error) => {
                    unready.push(String::new());
                    refusal.get_or_insert(error);
                }
            }
        }
        let (ready, selector) =
            (names.len() - unready.len(), format!("{LABEL}={}", pass.object().name_any()));
        let status = pass.object_mut().status.get_or_insert_default();
        (status.replicas, status.ready_replicas) = (Some(present + surplus), Some(ready as i64));
        status.selector = Some(selector);
        let tally = format!("{ready} of {} VirtualMachines are ready", names.len());
        match (refusal, unready.first()) {
            (Some(error), _) => Err(error),
            (None, Some(why)) => Ok(Outcome::waiting("WaitingForMembers", format!("{tally}. {why}"))),
            (None, None) if surplus > 0 => {
                Ok(Outcome::waiting("ScalingDown", format!("{tally}; {surplus} are still to go")))
            }
            (None, None) => Ok(Outcome::ready("Available", tally)),
        }
    }

    async fn cleanup(&self, pass: &mut Pass<VirtualMachineSet>) -> Result<Outcome> {
        pass.set_condition("Deleting", None, "Deleting", "The object is being deleted");
        if pass.object().finalizers().iter().any(|finalizer| finalizer == "orphan") {
            return Ok(Outcome::ready(
                "Deleted",
                "The VirtualMachines stay, since the deletion orphans them",
            ));
        }
        ensure_readable(pass, &["spec.deletionProtection"])?;
        Ok(match retire(pass, |_| true).await? {
            0 => Outcome::ready("Deleted", "The VirtualMachines are gone"),
            left => Outcome::waiting("Deleting", format!("Waiting for {left} VirtualMachines to go")),
        })
    }

    fn mode(&self, set: &VirtualMachineSet) -> Result<Mode, String> {
        Policy::mode_without_guest(set)
    }

    fn measure(&self, sets: impl Iterator<Item = VirtualMachineSet>, gauges: &mut Gauges) {
        metrics::describe(gauges, "virtual_machine_set", sets, |set| {
            let hardware = set.spec.template.clone().unwrap_or_default().hardware;
            [
                ("cpu_cores", hardware.cores),
                ("memory", hardware.memory),
                ("replicas", Some(set.spec.replicas)),
            ]
        });
    }
}

/// Deletes the set's own members that `unwanted` names, and returns how many of them still exist.
async fn retire(pass: &mut Pass<VirtualMachineSet>, unwanted: impl Fn(&str) -> bool) -> Result<i64> {
    let mut members = pass.list::<VirtualMachine>(LABEL, &pass.object().name_any()).await?;
    members.retain(|member| pass.controls(member) && unwanted(&member.name_any()));
    for member in &members {
        let name = member.name_any();
        if member.metadata.deletion_timestamp.is_none() {
            pass.confirm().await?;
        }
        // Protection that was set in the same breath as the scaling down must reach the member first.
        if pass.object().spec.deletion_protection && !member.spec.deletion_protection {
            let patch = json!({"spec": {"deletionProtection": true}});
            pass.amend(member, format!("protect the guest of VirtualMachine {name}"), patch).await?;
        }
        pass.prune::<VirtualMachine>(&name).await?;
    }
    Ok(members.len() as i64)
}

fn members(set: &VirtualMachineSet) -> Result<Vec<VirtualMachine>, Outcome> {
    let (name, spec, mut problems) = (set.name_any(), &set.spec, Problems::default());
    let template = spec.template.clone().unwrap_or_default();
    problems
        .require(name.len() <= 63, "metadata.name labels the members, so it must have at most 63 characters");
    problems.require(
        (0..=MOST_REPLICAS).contains(&spec.replicas),
        format!("spec.replicas must be from 0 to {MOST_REPLICAS}"),
    );
    problems
        .require(given(&template.name).is_some(), "spec.template.name is missing; name the guest to clone");
    let cloud_init = template.hardware.cloud_init_config.as_ref();
    let is_static =
        cloud_init.and_then(|it| it.ip_config.as_ref()?.ip.as_deref()).is_some_and(|ip| ip.contains('.'));
    problems.require(
        !is_static || spec.replicas <= 1,
        "spec.template.cloudInitConfig.ipConfig.ip would give every member the same address; use dhcp",
    );
    let replicas = problems.or(spec.replicas as usize)?;

    let member = |index: usize| {
        let mut template = template.clone();
        if let Some(pool) = &spec.pci_devices {
            let devices = match pool.mode {
                PciMode::Shared => pool.devices.clone(),
                PciMode::Dedicated => Vec::from_iter(pool.devices.get(index).cloned()),
            };
            template.hardware.pci_devices = Some(devices).filter(|devices| !devices.is_empty());
        }
        let own_name = format!("{name}-{index}");
        let spec = VirtualMachineSpec {
            name: own_name.clone(),
            node_name: spec.node_name.clone(),
            connection_ref: spec.connection_ref.clone(),
            deletion_protection: spec.deletion_protection,
            enable_auto_start: spec.enable_auto_start,
            template: Some(template),
            vm_spec: None,
            additional_config: spec.additional_config.clone(),
            vmid: None,
            options: spec.options.clone(),
        };
        let mut member = VirtualMachine::new(&own_name, spec);
        member.labels_mut().insert(LABEL.to_owned(), name.clone());
        member
    };
    Ok((0..replicas).map(member).collect())
}

fn why_not_ready(member: &VirtualMachine) -> Option<String> {
    match member.status.as_ref().and_then(|status| status.conditions.ready(member.metadata.generation)) {
        Some(ready) if ready.status == "True" => None,
        Some(ready) => Some(format!("{} is {}: {}", member.name_any(), ready.reason, ready.message)),
        None => Some(format!("{} has not reported yet", member.name_any())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_shared_or_dealt_out() {
        for (mode, expected) in [("shared", ["ab", "ab", "ab"]), ("dedicated", ["a", "b", ""])] {
            let devices = ["a", "b"].map(|id| json!({"type": "mapped", "deviceID": id}));
            let spec = json!({"replicas": 3, "template": {"name": "t"}, "pciDevices": {"mode": mode, "devices": devices}});
            let members =
                members(&serde_json::from_value(json!({"metadata": {"name": "s"}, "spec": spec})).unwrap())
                    .unwrap();
            let ids = |member: &VirtualMachine| -> String {
                member
                    .spec
                    .hardware()
                    .unwrap()
                    .0
                    .pci_devices
                    .iter()
                    .flatten()
                    .filter_map(|it| it.device_id.clone())
                    .collect()
            };
            assert_eq!(members.iter().map(ids).collect::<Vec<_>>(), expected);
            assert_eq!((members[2].name_any().as_str(), members[2].spec.name.as_str()), ("s-2", "s-2"));
        }
    }
}
