//! Our operators under real Cluster API and real clusterctl. Only CloudStack and the machines' kubelets are played.

mod chain;
mod subject;
mod witness;

use std::time::Duration;

use anyhow::{Context, Result};
use cloudstack_sim::{VmState, seed};
use harness::cluster_api::{self, Management};
use harness::{Namespace, Operator, RunningOperator};
use serde_json::json;

use self::subject::{Flavor, NAME, Subject};

/// Each step replaces machines one at a time, and Cluster API pauses between them.
const PATIENCE: Duration = Duration::from_secs(600);

async fn enter(management: &Management, namespace: &str) -> Result<(Namespace, RunningOperator)> {
    let ns = management.cluster.namespace_named(namespace).await?.with_timeout(PATIENCE);
    let operator = Operator::new("cloudstack-operator").arg("--provider").arg("--poll-period=2s");
    let operator =
        operator.chart_value("provider.enabled=true").without_crds().without_policies().start(&ns).await?;
    Ok((ns, operator))
}

async fn live_and_die(source: &Management, target: &Management, subject: &Subject) -> Result<()> {
    let (ns, _operator) = enter(source, subject.namespace()).await?;
    for object in subject.manifests(source, &ns).await? {
        ns.apply_object(object).await?;
    }
    subject.wait_settled(&ns, "the first machines", 1, 1).await?;

    subject.scale(&ns, 3, 2).await?;
    subject.wait_settled(&ns, "three control-plane machines", 3, 2).await?;

    subject.rename_failure_domain(&ns, "next").await?;
    subject.wait_drained(&ns, "next").await?;
    subject.wait_settled(&ns, "the drain", 3, 2).await?;

    subject.scale(&ns, 1, 1).await?;
    subject.wait_settled(&ns, "one control-plane machine", 1, 1).await?;

    subject.upgrade(&ns, "v1.34.3", "ubuntu-next").await?;
    subject.wait_vms("the upgrade", |vms| vms.iter().all(|vm| vm.template == "ubuntu-next")).await?;
    subject.wait_settled(&ns, "the upgraded machines", 1, 1).await?;

    ns.apply(&format!(
        "{{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {{name: workers}},
          spec: {{clusterName: {NAME}, selector: {{matchLabels: {{cluster.x-k8s.io/cluster-name: {NAME}}}}},
                  checks: {{unhealthyNodeConditions: [{{type: Ready, status: Unknown, timeoutSeconds: 1}}]}}}}}}"
    ))
    .await?;
    let failed =
        subject.vms().into_iter().find(|vm| !subject::is_control_plane(vm)).context("there is no worker")?;
    subject.cloud.set_vm_state(&failed.id, VmState::Stopped);
    subject.workload.lose(&failed.name).await?;
    subject.wait_vms("the failed machine to go", |vms| vms.iter().all(|vm| vm.id != failed.id)).await?;
    subject.wait_settled(&ns, "its replacement", 1, 1).await?;

    let (moved, _operator) = enter(target, subject.namespace()).await?;
    let writes = subject.cloud.writes().len();
    let to = format!("--to-kubeconfig={}", target.cluster.kubeconfig().display());
    source.clusterctl(&["move", "--namespace", ns.name(), &to], &[]).await?;
    subject.wait_settled(&moved, "the move", 1, 1).await?;
    assert_eq!(subject.cloud.writes().len(), writes, "a move changes nothing in CloudStack");
    assert!(ns.list("CloudStackMachine", "").await?.is_empty());

    subject.scale(&moved, 1, 2).await?;
    subject.wait_settled(&moved, "a worker after the move", 1, 2).await?;

    moved.delete("Cluster", NAME).await?;
    moved.wait_gone("Cluster", NAME).await?;
    assert_eq!(subject.cloud.inventory(), subject.before);
    assert!(subject.cloud.entries().is_empty());
    assert_eq!(moved.get("Secret", "cloudstack-credentials").await?["metadata"]["finalizers"], json!(null));
    subject.cloud.assert_requests_conform();
    Ok(())
}

/// CAPC's own template uses the older version of Cluster API's kinds.
async fn check_capcs_template(management: &Management, subject: &Subject) -> Result<()> {
    let Some(upstream) = harness::upstream_data() else { return Ok(()) };
    let ns = management.cluster.namespace().await?;
    let from = format!("--from={}", upstream.join("cloudstack/samples/cluster-template.yaml").display());
    for object in subject.generate(management, &ns, &from).await? {
        ns.apply_object(object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn clusters_from_the_template_and_from_the_class_go_through_their_lives() -> Result<()> {
    if let Some(obstacle) = cluster_api::obstacle() {
        harness::skip("the tests under real Cluster API", &obstacle);
        return Ok(());
    }
    let (source, target) = tokio::try_join!(Management::start(), Management::start())?;
    let (plain, class) = tokio::try_join!(
        Subject::new(Flavor::Plain, seed::NETWORK_NAME),
        Subject::new(Flavor::Topology, "isolated")
    )?;
    check_capcs_template(&source, &plain).await?;

    let run = async |subject: &Subject| {
        tokio::select! {
            result = live_and_die(&source, &target, subject) => result,
            result = subject.run_kubelets(|_| true) => result,
        }
    };
    let both = tokio::try_join!(run(&plain), run(&class));
    both.map(drop).with_context(|| source.logs())
}
