//! Reports the size of a CloudStackMachineTemplate's machines, so that the autoscaler can scale up from zero.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use super::context::{self, Gate, Provider};
use crate::api::{CloudStackMachineTemplate, MachineSpec, MachineTemplateStatus, NodeInfo};
use crate::capi::{self, Cluster};
use crate::cloudstack::{Offering, Template};

pub fn controller(provider: Arc<Provider>) -> Controller {
    context::controller(Templates(provider))
        .resync_every(Duration::from_secs(3600))
        .wake_on("CloudStackCluster", &["/spec"])
        .wake_on("CloudStackFailureDomain", &["/spec"])
}

struct Templates(Arc<Provider>);

#[async_trait]
impl Reconciler for Templates {
    type Object = CloudStackMachineTemplate;

    async fn reconcile(&self, pass: &mut Pass<CloudStackMachineTemplate>) -> Result<Outcome> {
        // A ClusterClass's own templates belong to no cluster, and so have no credentials.
        if capi::cluster_name(pass.object()).is_none() {
            return Ok(Outcome::ignored());
        }
        match self.0.gate(pass).await? {
            Gate::Open(cluster) => self.measure(pass, &cluster).await.or_else(context::explain),
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => Ok(outcome),
        }
    }
}

impl Templates {
    async fn measure(
        &self,
        pass: &mut Pass<CloudStackMachineTemplate>,
        cluster: &Cluster,
    ) -> Result<Outcome> {
        let spec = pass.object().spec.template.spec.clone();
        super::machine::validate_spec(&spec)?;
        let infrastructure = context::cloudstack_cluster(pass, cluster).await?;
        let first = infrastructure.spec.failure_domains.first().map_or("", |domain| &domain.name);
        let name = if spec.failure_domain_name.is_empty() { first } else { &spec.failure_domain_name };
        let domain = context::failure_domain(pass, cluster, name).await?;
        if domain.zone.id.is_empty() {
            return Ok(context::waiting_for_domain(name));
        }
        let client = self.0.access.connect(pass, &domain).await?;
        let offering = client
            .service_offering(spec.offering.reference("spec.template.spec.offering"), &domain.zone.id)
            .await?;
        let template =
            client.template(spec.template.reference("spec.template.spec.template"), &domain.zone.id).await?;

        pass.object_mut().status = Some(status(&spec, &offering, &template));
        Ok(Outcome::ready("Measured", "The offering and the template exist"))
    }
}

fn status(spec: &MachineSpec, offering: &Offering, template: &Template) -> MachineTemplateStatus {
    // A custom offering takes its size from the VM's details.
    let size =
        |fixed: Option<u64>, detail: &str| fixed.or_else(|| spec.details.get(detail)?.trim().parse().ok());
    let cpu =
        size(offering.cpunumber, "cpuNumber").map(|count| ("cpu".to_owned(), Quantity(count.to_string())));
    let memory = size(offering.memory, "memory")
        .map(|mebibytes| ("memory".to_owned(), Quantity(format!("{mebibytes}Mi"))));
    let architecture = if template.arch == "aarch64" { "arm64" } else { "amd64" };
    let operating_system = if template.ostypename.contains("Windows") { "windows" } else { "linux" };
    MachineTemplateStatus {
        capacity: cpu.into_iter().chain(memory).collect(),
        node_info: Some(NodeInfo {
            architecture: architecture.into(),
            operating_system: operating_system.into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_size_is_the_offerings_or_else_the_details() {
        let spec = from_value(json!({"details": {"cpuNumber": "6", "memory": "3072"}})).unwrap();
        let arm = from_value(json!({"arch": "aarch64"})).unwrap();
        for (offering, cpu, memory) in
            [(json!({"cpunumber": 2, "memory": 2048}), "2", "2048Mi"), (json!({}), "6", "3072Mi")]
        {
            let node_info = json!({"architecture": "arm64", "operatingSystem": "linux"});
            let expected = json!({"capacity": {"cpu": cpu, "memory": memory}, "nodeInfo": node_info});
            assert_eq!(json!(status(&spec, &from_value(offering).unwrap(), &arm)), expected);
        }
    }
}
