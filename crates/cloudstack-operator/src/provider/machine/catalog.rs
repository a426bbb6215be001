//! Turns the names in a machine's spec into IDs. Machines that are made together share the answer.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::api::{FailureDomainSpec, MachineSpec};
use crate::cloudstack::{Client, Error, Offering, Reference};
use crate::provider::domains;
use crate::recent::Recent;

/// A deploy that CloudStack refuses is tried again after a longer time than this, and so with fresh IDs.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

pub struct Catalog(Recent<Arc<Resolved>>);

pub struct Resolved {
    pub zone_id: String,
    /// The failure domain's network.
    pub network_id: String,
    pub offering_id: String,
    pub template_id: String,
    pub disk_offering: Option<Offering>,
    /// The network of each item of `spec.networks`.
    pub nic_network_ids: Vec<String>,
}

impl Catalog {
    pub fn new() -> Self {
        Self(Recent::new(REMEMBERED_FOR))
    }

    pub async fn resolve(
        &self,
        client: &Client,
        spec: &MachineSpec,
        domain: &FailureDomainSpec,
    ) -> Result<Arc<Resolved>, Error> {
        let networks: Vec<_> = spec.networks.iter().map(|nic| &nic.network).collect();
        let key =
            json!([client.scope, domain.zone, spec.offering, spec.template, spec.disk_offering, networks]);
        self.0.get_or_fetch(&key.to_string(), look_up(client, spec, domain)).await
    }
}

async fn look_up(
    client: &Client,
    spec: &MachineSpec,
    domain: &FailureDomainSpec,
) -> Result<Arc<Resolved>, Error> {
    let zone_id = domains::zone_id(client, domain).await?;
    let network_id = match domain.zone.network.id.as_str() {
        "" => {
            find_network(client, Reference::by_name(&domain.zone.network.name, "zone.network"), &zone_id)
                .await?
        }
        id => id.to_owned(),
    };
    let offering_id =
        client.service_offering(spec.offering.reference("spec.offering"), &zone_id).await?.named.id;
    let template_id = client.template(spec.template.reference("spec.template"), &zone_id).await?.named.id;
    let disk_offering = match &spec.disk_offering.offering {
        offering if offering.is_empty() => None,
        offering => Some(client.disk_offering(offering.reference("spec.diskOffering"), &zone_id).await?),
    };
    let mut nic_network_ids = Vec::new();
    for nic in &spec.networks {
        nic_network_ids.push(find_network(client, nic.network.reference("spec.networks"), &zone_id).await?);
    }
    Ok(Arc::new(Resolved { zone_id, network_id, offering_id, template_id, disk_offering, nic_network_ids }))
}

async fn find_network(client: &Client, network: Reference<'_>, zone_id: &str) -> Result<String, Error> {
    Ok(client.network(network, zone_id).await?.ok_or_else(|| network.missing("network"))?.named.id)
}
