//! Reports the size of a CloudStackMachineTemplate's machines, so that the autoscaler can scale up from zero.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use reconcile_core::{Controller, Outcome, Pass, async_trait};

use super::capc::Capc;
use super::domains;
use super::driver::{self, Driver};
use crate::access::Access;
use crate::api::{CloudStackMachineTemplate, MachineSpec, MachineTemplateStatus, NodeInfo};
use crate::capi::{self, Cluster};
use crate::cloudstack::{Offering, Template};

type TemplatePass = Pass<CloudStackMachineTemplate>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>) -> Controller {
    driver::controller(capc, Templates { access })
        .resync_every(Duration::from_secs(3600))
        .wake_on("CloudStackCluster", &["/spec/failureDomains"])
        .wake_on("CloudStackFailureDomain", &["/spec/zone/id"])
}

struct Templates {
    access: Arc<Access>,
}

#[async_trait]
impl Driver for Templates {
    type Object = CloudStackMachineTemplate;

    async fn reconcile(&self, pass: &mut TemplatePass, cluster: &Cluster) -> Result<Outcome> {
        let spec = pass.object().spec.template.spec.clone();
        super::machine::validate_spec(&spec)?;
        let infrastructure = cluster.require_cloudstack_cluster(pass).await?;
        let first = infrastructure.spec.failure_domains.first().map_or("", |domain| &domain.name);
        let name = if spec.failure_domain_name.is_empty() { first } else { &spec.failure_domain_name };
        let domain = domains::read(pass, cluster, name).await?.spec;
        let client = self.access.credentials().connect(pass, &domain).await?;
        let zone_id = domains::zone_id(&client, &domain).await?;
        let offering = spec.offering.reference("spec.template.spec.offering");
        let offering = client.service_offering(offering, &zone_id).await?;
        let template =
            client.template(spec.template.reference("spec.template.spec.template"), &zone_id).await?;

        pass.object_mut().status = Some(status(&spec, &offering, &template));
        Ok(Outcome::ready("Measured", "The offering and the template exist"))
    }

    /// A ClusterClass's own templates belong to no cluster, and so have no credentials.
    async fn answer_early(&self, pass: &mut TemplatePass) -> Result<Option<Outcome>> {
        Ok(capi::cluster_name(pass.object()).is_none().then(Outcome::ignored))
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
