//! Gathers what a new VM is made from.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use reconcile_core::{Outcome, Pass, SecretRef};

use super::affinity::Placement;
use super::{plan, user_data, validate};
use crate::api::{CloudStackAffinityGroup, CloudStackFailureDomain, CloudStackMachine, MachineSpec};
use crate::capi::{CLUSTER_LABEL, Cluster, Machine};
use crate::cloudstack::compute::{self, NewVm, OWNER_DETAIL};
use crate::cloudstack::{Client, Offering};
use crate::provider::context::waiting_for_domain;
use crate::provider::operations::Action;

pub const CLAIM: &str = "vm";

pub enum Deploy {
    Ready(Action),
    Waiting(Outcome),
}

pub async fn prepare(
    pass: &mut Pass<CloudStackMachine>,
    client: &Client,
    cluster: &Cluster,
    machine: &Machine,
) -> Result<Deploy> {
    let object = pass.object().clone();
    let spec = &object.spec;
    validate::validate_spec(spec)?;
    validate::validate_name(&object.name_any())?;
    let domain_name = CloudStackFailureDomain::name_for(&spec.failure_domain_name, &cluster.name);
    let domain = pass.get::<CloudStackFailureDomain>(&domain_name).await?;
    let Some(domain) =
        domain.filter(|domain| domain.is_ready() && domain.metadata.deletion_timestamp.is_none())
    else {
        return Ok(Deploy::Waiting(waiting_for_domain(&spec.failure_domain_name)));
    };
    let Some(secret_name) = machine.bootstrap_secret() else {
        return Ok(Deploy::Waiting(Outcome::waiting(
            "WaitingForBootstrapData",
            "The Machine has no bootstrap data yet",
        )));
    };

    let zone = &domain.spec.zone;
    let offering = client.service_offering(spec.offering.reference("spec.offering"), &zone.id).await?;
    let template = client.template(spec.template.reference("spec.template"), &zone.id).await?;
    let disk = match &spec.disk_offering.offering {
        offering if offering.is_empty() => None,
        offering => Some(client.disk_offering(offering.reference("spec.diskOffering"), &zone.id).await?),
    };
    let mut network_ids = Vec::new();
    for nic in &spec.networks {
        let reference = nic.network.reference("spec.networks");
        network_ids.push(
            client.network(reference, &zone.id).await?.ok_or_else(|| reference.missing("network"))?.named.id,
        );
    }
    let Some(affinity_group_ids) = affinity_groups(pass, cluster, machine, &domain).await? else {
        return Ok(Deploy::Waiting(Outcome::waiting(
            "WaitingForAffinityGroup",
            "The machine's CloudStackAffinityGroup is not ready",
        )));
    };
    let secret = pass
        .secret(SecretRef { namespace: None, name: secret_name, field: "the Machine's spec.bootstrap" })
        .await??;

    let mut data = user_data::fill_in(secret.bytes("value")?, machine.name(), &spec.failure_domain_name);
    if !spec.uncompressed_user_data {
        data = user_data::compress(&data)?;
    }
    let mut details = spec.details.clone();
    details.insert(OWNER_DETAIL.to_owned(), plan::mark(&object));
    let change = compute::deploy(&NewVm {
        name: &object.name_any(),
        display_name: machine.name(),
        zone_id: &zone.id,
        offering_id: &offering.named.id,
        template_id: &template.named.id,
        disk_offering_id: disk.as_ref().map_or("", |disk| &disk.named.id),
        disk_gigabytes: disk_size(spec, disk.as_ref())?,
        key_pair: &spec.ssh_key,
        affinity_group_ids: &affinity_group_ids,
        nics: nics(spec, &network_ids, &zone.network.id)?,
        details,
        user_data: &user_data::encode(&data),
    });
    Ok(Deploy::Ready(Action::new(format!("deploy the VM {}", object.name_any()), change).claiming(CLAIM)))
}

/// The IDs of the machine's affinity groups, or `None` while its own is being made.
async fn affinity_groups(
    pass: &mut Pass<CloudStackMachine>,
    cluster: &Cluster,
    machine: &Machine,
    domain: &CloudStackFailureDomain,
) -> Result<Option<Vec<String>>> {
    let Some(affinity) = validate::affinity(&pass.object().spec) else {
        return Ok(Some(pass.object().spec.affinity_group_ids.clone()));
    };
    let own = pass.object().owner_ref(&()).context("The machine has no UID")?;
    let siblings = machine.controller_reference().map_or(own, |owner| OwnerReference {
        controller: None,
        block_owner_deletion: None,
        ..owner.clone()
    });
    let placement = Placement {
        affinity,
        cluster: &cluster.name,
        cluster_uid: &cluster.uid,
        domain: &domain.spec.name,
        siblings: &siblings,
    };
    let groups: Vec<CloudStackAffinityGroup> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let Some(group) = placement.find(pass.object(), &groups) else {
        let mut group = placement.desired();
        group.labels_mut().extend(pass.selected_labels());
        group.owner_references_mut().extend(domain.owner_ref(&()).into_iter().chain([siblings]));
        create_group(pass, &group).await?;
        return Ok(None);
    };
    let reference = ObjectReference {
        kind: Some("CloudStackAffinityGroup".into()),
        name: group.metadata.name.clone(),
        namespace: group.namespace(),
        ..Default::default()
    };
    pass.object_mut().spec.cloudstack_affinity_ref = Some(reference);
    let is_usable = !group.spec.id.is_empty() && group.metadata.deletion_timestamp.is_none();
    Ok(is_usable.then(|| vec![group.spec.id.clone()]))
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
