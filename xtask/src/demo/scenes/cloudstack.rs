//! A cluster of two VMs in a simulated CloudStack, and its entry in CKS.

use anyhow::Result;
use async_trait::async_trait;
use black_box::provider::{self, CLUSTER, INFRA};
use cloudstack_sim::{Keys, Simulator, seed};
use harness::{Operator, eventually};
use serde_json::json;

use super::{Board, Goal, Scene, Stage, Suggestion, with_kubectl};
use crate::{demo::examples, operators::CLOUDSTACK};

const MACHINES: [&str; 2] = ["control-plane", "worker"];

pub struct Clusters {
    cloud: Simulator,
}

impl Clusters {
    pub async fn start(stage: &mut Stage) -> Result<Self> {
        // The provider's CRDs would replace CAPC's, so on a named cluster the operator only keeps the entry.
        if stage.is_named {
            stage.run(Operator::new(CLOUDSTACK)).await?;
        } else {
            provider::install(stage.ns.cluster()).await?;
            stage.run(provider::provider()).await?;
        }
        Ok(Self { cloud: Simulator::start()? })
    }

    async fn apply_existing_cluster(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        let mut objects = examples::load("cloudstack-operator/cluster.yaml", &stage.ns)?;
        examples::find(&mut objects, "Secret")?["stringData"]["api-url"] = json!(self.cloud.url());
        board.apply_only(objects).await
    }

    async fn apply_new_cluster(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        let keys = Keys { api_key: seed::API_KEY.into(), secret_key: seed::SECRET_KEY.into() };
        let domain = provider::domain("a", json!({"name": "demo"}));
        let cluster =
            provider::object(CLUSTER, INFRA, json!({"syncWithACS": true, "failureDomains": [domain]}));
        provider::add_cluster(&stage.ns).await?;
        board.apply(vec![provider::credentials(self.cloud.url(), &keys), cluster], Goal::Ready).await?;
        for name in MACHINES {
            board.follow(&provider::add_machine(&stage.ns, name, json!({})).await?, Goal::Ready)?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Scene for Clusters {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        if stage.is_named {
            self.apply_existing_cluster(stage, board).await
        } else {
            self.apply_new_cluster(stage, board).await
        }
    }

    async fn result(&self, stage: &Stage) -> Result<Vec<String>> {
        let full_entry =
            async || Ok(self.cloud.entries().into_iter().find(|it| it.members.len() == MACHINES.len()));
        let entry = eventually("the entry in CKS and its members", full_entry).await?;
        let vms = entry.members.iter().filter_map(|member| self.cloud.vm(&member.vm_id));
        let names: Vec<_> = vms.map(|vm| vm.name).collect();
        let origin = if stage.is_named {
            "The cluster's VMs were there before."
        } else {
            "The provider made an isolated network, a load balancer and two VMs."
        };
        Ok(vec![
            origin.to_owned(),
            format!(
                "CloudStack's Kubernetes Service (CKS) lists {:?}, with the VMs {}.",
                entry.name,
                names.join(" and ")
            ),
            format!("CloudStack is a simulator, at {}. The demo plays Cluster API's part.", self.cloud.url()),
        ])
    }

    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3] {
        let worker = if stage.is_named { "demo-vm-2" } else { MACHINES[1] };
        let secret = if stage.is_named { "cloudstack-credentials" } else { provider::SECRET };
        [
            with_kubectl(
                stage,
                "Delete a machine. The events show what the operator does in CloudStack.",
                &[
                    &format!("delete cloudstackmachine {worker}"),
                    &format!("events --for cloudstackmachine/{worker}"),
                ],
            ),
            with_kubectl(
                stage,
                "Spoil the API key. An event gives CloudStack's own words.",
                &[
                    &format!(r#"patch secret {secret} -p '{{"stringData": {{"api-key": "wrong"}}}}'"#),
                    &format!("events --for cloudstackcluster/{INFRA}"),
                ],
            ),
            with_kubectl(
                stage,
                "Pause the cluster. The operator then changes nothing in CloudStack.",
                &[
                    r#"patch cluster demo --type merge -p '{"spec": {"paused": true}}'"#,
                    &format!("describe cloudstackcluster {INFRA}"),
                ],
            ),
        ]
    }
}
