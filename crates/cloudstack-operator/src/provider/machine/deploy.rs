//! Gathers what a new VM is made from, and deploys it.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use reconcile_core::{Outcome, Pass, SecretRef};

use super::affinity::Placement;
use super::catalog::{Catalog, Resolved};
use super::observe::Related;
use super::{ownership, plan, status, user_data, validate};
use crate::api::{CloudStackAffinityGroup, CloudStackMachine, MachineSpec};
use crate::capi::{self, CLUSTER_LABEL};
use crate::cloudstack::Offering;
use crate::cloudstack::compute::{self, NewVm, OWNER_DETAIL};
use crate::provider::domains;
use crate::provider::operations::{Action, Jobs};

pub async fn run(
    pass: &mut Pass<CloudStackMachine>,
    jobs: &mut Jobs,
    catalog: &Catalog,
    related: &Related<'_>,
) -> Result<Outcome> {
    let Related { machine, infrastructure, domain, .. } = related;
    if let Some(failure) = pass.backoff(jobs) {
        return Ok(failure);
    }
    validate::validate_spec(&pass.object().spec)?;
    validate::validate_name(&pass.object().name_any())?;
    // A cluster that another program manages has no failure domain objects.
    if !infrastructure.is_managed_elsewhere() && (!domain.is_ready() || capi::is_deleting(domain)) {
        return Ok(domains::not_ready(&domain.spec.name));
    }
    let Some(name) = machine.bootstrap_secret() else { return Ok(plan::no_bootstrap_data()) };

    let resolved = catalog.resolve(&jobs.client, &pass.object().spec, &domain.spec).await?;
    let Some(group_ids) = affinity_groups(pass, related).await? else {
        let message = "The machine's CloudStackAffinityGroup is not ready";
        return Ok(Outcome::waiting("WaitingForAffinityGroup", message));
    };
    let secret =
        pass.secret(SecretRef { namespace: None, name, field: "the Machine's spec.bootstrap" }).await??;
    let data = user_data::fill_in(secret.bytes("value")?, machine.name(), &domain.spec.name);

    let action = deployment(pass.object(), machine.name(), &resolved, &group_ids, data)?;

    status::record_placement(pass.object_mut(), domain);
    let taken = jobs.take(pass, &action).await?;
    if let Some(id) = taken.id {
        pass.object_mut().spec.instance_id = id;
    }
    Ok(taken.outcome)
}

/// `kubectl replace` drops the reference, and the group would no longer wait for this machine.
pub async fn restore_affinity_reference(
    pass: &mut Pass<CloudStackMachine>,
    related: &Related<'_>,
) -> Result<()> {
    if pass.object().affinity_group().is_none()
        && let Some(placement) = placement(pass.object(), related)
    {
        refer_to_group(pass, &placement).await?;
    }
    Ok(())
}

fn deployment(
    object: &CloudStackMachine,
    display_name: &str,
    resolved: &Resolved,
    affinity_group_ids: &[String],
    mut data: Vec<u8>,
) -> Result<Action> {
    let spec = &object.spec;
    if !spec.uncompressed_user_data {
        data = user_data::compress(&data)?;
    }
    let mut details = spec.details.clone();
    details.insert(OWNER_DETAIL.to_owned(), ownership::mark(object));
    let disk = resolved.disk_offering.as_ref();
    let change = compute::deploy(&NewVm {
        name: &object.name_any(),
        display_name,
        zone_id: &resolved.zone_id,
        offering_id: &resolved.offering_id,
        template_id: &resolved.template_id,
        disk_offering_id: disk.map_or("", |disk| &disk.named.id),
        disk_gigabytes: disk_size(spec, disk)?,
        key_pair: &spec.ssh_key,
        affinity_group_ids,
        nics: nics(spec, &resolved.nic_network_ids, &resolved.network_id)?,
        details,
        user_data: &user_data::encode(&data),
    });
    Ok(Action::new(format!("deploy the VM {}", object.name_any()), change).claiming(ownership::VM_CLAIM))
}

/// The IDs of the machine's affinity groups, or `None` while its own is being made.
async fn affinity_groups(
    pass: &mut Pass<CloudStackMachine>,
    related: &Related<'_>,
) -> Result<Option<Vec<String>>> {
    let Some(placement) = placement(pass.object(), related) else {
        return Ok(Some(pass.object().spec.affinity_group_ids.clone()));
    };
    if let Some(group) = refer_to_group(pass, &placement).await? {
        return Ok((!group.spec.id.is_empty()).then(|| vec![group.spec.id]));
    }
    let mut group = placement.desired();
    group.labels_mut().extend(pass.selected_labels());
    group.owner_references_mut().extend(domains::as_controller(&related.domain));
    group.owner_references_mut().push(placement.siblings);
    create_group(pass, &group).await?;
    Ok(None)
}

fn placement<'a>(object: &CloudStackMachine, related: &'a Related<'_>) -> Option<Placement<'a>> {
    let affinity = validate::affinity(&object.spec)?;
    let owner = related.machine.controller_reference().cloned().or_else(|| object.owner_ref(&()))?;
    Some(Placement {
        affinity,
        cluster: &related.cluster.name,
        cluster_uid: &related.cluster.uid,
        domain: &related.domain.spec.name,
        siblings: OwnerReference { controller: None, block_owner_deletion: None, ..owner },
    })
}

/// Makes the machine refer to its group, if that exists.
async fn refer_to_group(
    pass: &mut Pass<CloudStackMachine>,
    placement: &Placement<'_>,
) -> Result<Option<CloudStackAffinityGroup>> {
    let groups: Vec<CloudStackAffinityGroup> = pass.list(CLUSTER_LABEL, placement.cluster).await?;
    let Some(group) = placement.find(pass.object(), &groups) else { return Ok(None) };
    pass.object_mut().spec.cloudstack_affinity_ref = Some(ObjectReference {
        kind: Some("CloudStackAffinityGroup".into()),
        name: group.metadata.name.clone(),
        namespace: group.namespace(),
        ..Default::default()
    });
    Ok(Some(group.clone()))
}

/// The group is no child of this machine, and a sibling may be quicker to make it.
async fn create_group(pass: &mut Pass<CloudStackMachine>, group: &CloudStackAffinityGroup) -> Result<()> {
    let title = format!("CloudStackAffinityGroup {}", group.name_any());
    // Reading it makes this machine wake when it appears.
    if pass.get::<CloudStackAffinityGroup>(&group.name_any()).await?.is_some()
        || !pass.approve_one(format!("create {title}"))
    {
        return Ok(());
    }
    let groups = Api::<CloudStackAffinityGroup>::namespaced(
        pass.client(),
        &pass.object().namespace().unwrap_or_default(),
    );
    match groups.create(&PostParams::default(), group).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop).with_context(|| format!("Creating {title}")),
    }
}

fn disk_size(spec: &MachineSpec, offering: Option<&Offering>) -> Result<Option<i64>, Outcome> {
    let size = Some(spec.disk_offering.custom_size_in_gb).filter(|size| *size > 0);
    let problem = match (offering.is_some_and(|offering| offering.iscustomized), size) {
        (true, None) => "The disk offering has no size of its own; set spec.diskOffering.customSizeInGB",
        (false, Some(_)) => "The disk offering has a fixed size; remove spec.diskOffering.customSizeInGB",
        _ => return Ok(size),
    };
    Err(Outcome::stalled("InvalidSpec", problem))
}

fn nics<'a>(
    spec: &'a MachineSpec,
    network_ids: &'a [String],
    domains_network: &'a str,
) -> Result<Vec<(&'a str, &'a str)>> {
    match network_ids.first() {
        None => Ok(vec![(domains_network, "")]),
        Some(first) if first == domains_network => {
            Ok(network_ids.iter().zip(&spec.networks).map(|(id, nic)| (id.as_str(), nic.ip.trim())).collect())
        }
        Some(_) => bail!(Outcome::stalled(
            "InvalidSpec",
            "The first item of spec.networks must be the failure domain's network"
        )),
    }
}
