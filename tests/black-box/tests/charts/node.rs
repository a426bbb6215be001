//! The charts on a real node, from install to uninstall.
//!
//! Operators that watch every namespace would meet each other's tests, so this is one test in stages.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use harness::images::test_image;
use harness::{Cluster, Namespace, Node, Program, eventually, sum_metric, workspace};
use serde_json::{Value, json};

use crate::examples::Examples;
use crate::{
    CLOUDSTACK, ENTANGLE, IMAGE_BUILDER, OPERATORS, PROXMOX, SWIFT, items, name, package, takeover_flags,
};

/// A workload that really runs, which those of the examples cannot do for long.
const ENDLESS_BUILD: &str = "
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: MachineImage
metadata: {name: endless}
spec:
  version: v1.34.3
  jobTemplate: {spec: {containers: [{name: build, image: 'busybox:1.37', command: [sleep, inf]}]}}
";

#[tokio::test]
async fn each_chart_works_alone_and_all_work_together() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let Some(node) = cluster.node() else {
        harness::skip("the charts on a node", "images cannot be loaded into a named cluster");
        return Ok(());
    };
    // One chart starts without its CRDs. The others take over the harness's, since a server that enforces owner
    // references refuses the children of a new kind for up to 30 seconds.
    let crds = format!("--filename={}/deploy/crds/{PROXMOX}", workspace::root().display());
    cluster.run(Program::KUBECTL, &["delete", &crds]).await?;

    let releases = try_join_all(OPERATORS.map(|operator| Release::prepare(operator, &cluster, node))).await?;
    for release in &releases {
        alone(release, &Examples::new(&cluster).await?).await.context(release.operator)?;
    }
    let examples = Examples::new(&cluster).await?;
    together(&releases, &examples).await?;

    let before = examples.footprint().await?;
    try_join_all(releases.iter().map(upgrade)).await?;
    assert_eq!(examples.footprint().await?, before, "after the upgrade");

    // A new pod must not get to the Lease before the standby.
    cluster.run(Program::KUBECTL, &["cordon", "--selector=kubernetes.io/os"]).await?;
    try_join_all(releases.iter().map(fail_over)).await?;
    assert_eq!(examples.footprint().await?, before, "after the change of leaders");
    examples.ns.delete("Service", "orders-db").await?;
    examples.ns.wait_exists("Service", "orders-db").await.map(drop)
}

/// From the clone with default values, for every namespace; then uninstalled.
async fn alone(release: &Release, examples: &Examples) -> Result<()> {
    // The levels that docs/operations.md gives for the workloads.
    enforce(if release.operator == SWIFT { "restricted" } else { "baseline" }, &examples.ns).await?;
    release.install(&workspace::chart(release.operator), "").await?;
    let objects = examples.reconcile(release.operator).await?;
    release.wait_working(0).await?;

    let before = examples.footprint().await?;
    release.helm(&["uninstall", release.operator, "--wait"]).await?;
    eventually("the operator's pods to go", async || Ok(release.pods().await?.is_empty())).await?;
    for object in &objects {
        let live = examples.ns.get(kind(object), name(object)).await?;
        assert_eq!(live["metadata"]["uid"], object["metadata"]["uid"]);
        assert!(live["metadata"]["deletionTimestamp"].is_null(), "{live}");
    }
    assert_eq!(examples.footprint().await?, before, "after uninstalling {}", release.operator);

    for object in &objects {
        release_and_delete(&examples.ns, object).await?;
    }
    Ok(())
}

/// The command of docs/operations.md.
async fn release_and_delete(ns: &Namespace, object: &Value) -> Result<()> {
    let (kind, name, first) = (kind(object), name(object), "/metadata/finalizers/0");
    if let Some(finalizer) = ns.get(kind, name).await?.pointer(first) {
        let patch =
            json!([{"op": "test", "path": first, "value": finalizer}, {"op": "remove", "path": first}]);
        let args =
            ["patch", kind, name, "--namespace", ns.name(), "--type=json", "--patch", &patch.to_string()];
        ns.cluster().run(Program::KUBECTL, &args).await?;
    }
    ns.delete(kind, name).await?;
    ns.wait_gone(kind, name).await
}

/// From packages, for one namespace, over the CRDs that the uninstall left.
async fn together(releases: &[Release], examples: &Examples) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let start = async |release: &Release| {
        let archive = package(examples.ns.cluster(), release.operator, dir.path()).await?;
        release.install(&archive, &format!("watchNamespace={}", examples.ns.name())).await?;
        examples.reconcile(release.operator).await
    };
    try_join_all(releases.iter().map(start)).await?;
    examples.ns.apply(ENDLESS_BUILD).await?;
    examples.ns.wait_condition("MachineImage", "endless", "Ready", "False", "Building").await?;
    try_join_all(releases.iter().map(|release| release.wait_working(1))).await.map(drop)
}

async fn upgrade(release: &Release) -> Result<()> {
    let chart = workspace::chart(release.operator);
    let args =
        ["upgrade", release.operator, &chart, "--wait", "--reuse-values", "--set=podLabels.round=second"];
    release.helm(&args).await?;
    let is_new = |pod: &Value| pod["metadata"]["labels"]["round"] == "second";
    eventually("the old pods to go", async || Ok(release.pods().await?.iter().all(is_new))).await?;
    release.wait_working(1).await
}

async fn fail_over(release: &Release) -> Result<()> {
    let (leader, pods) = (release.leader().await?, release.pods().await?);
    let standby = pods.iter().map(name).find(|pod| *pod != leader).context("there is no standby")?;
    release.ns.delete("Pod", &leader).await?;
    eventually("the standby to lead", async || Ok(release.leader().await? == standby)).await?;
    release.wait_working(1).await
}

/// An operator's release, in a namespace of its own that enforces `restricted`.
struct Release {
    operator: &'static str,
    ns: Namespace,
    /// What it takes to run here, as for `--set`.
    values: String,
}

impl Release {
    async fn prepare(operator: &'static str, cluster: &Cluster, node: &Node) -> Result<Self> {
        let (image, ns) = (test_image(operator).await?, cluster.namespace_named(operator).await?);
        node.load_image(&image.archive).await?;
        enforce("restricted", &ns).await?;
        let mut values = format!("image.repository={},image.tag={}", image.repository, image.tag);
        if operator == ENTANGLE {
            values.push_str(",extraArgs={--service-image-pull-policy=Never}");
        }
        Ok(Self { operator, ns, values })
    }

    async fn helm(&self, args: &[&str]) -> Result<()> {
        let args = [args, &["--namespace", self.ns.name(), "--timeout=3m"]].concat();
        let Err(error) = self.ns.cluster().run(Program::HELM, &args).await else { return Ok(()) };
        let events = self.ns.list("Event", "").await?;
        Err(error.context(events.iter().map(|event| format!("{}\n", event["message"])).collect::<String>()))
    }

    async fn install(&self, chart: &str, values: &str) -> Result<()> {
        let args = ["install", self.operator, chart, "--wait", "--set", &self.values, "--set", values];
        self.helm(&[&args, takeover_flags(self.ns.cluster()).await?].concat()).await?;
        let pods = self.pods().await?;
        assert_eq!(pods.len(), 2);
        for pod in pods {
            assert_eq!(pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
            assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true);
        }
        Ok(())
    }

    async fn pods(&self) -> Result<Vec<Value>> {
        self.ns.list("Pod", "").await
    }

    /// The name of the pod that holds the Lease.
    async fn leader(&self) -> Result<String> {
        let leases = self.ns.list("Lease", "").await?;
        let holder = leases.first().and_then(|lease| lease["spec"]["holderIdentity"].as_str());
        Ok(holder.and_then(|holder| holder.split_once('_')).context("nobody holds the Lease")?.0.to_owned())
    }

    /// Waits until the leader has made a pass over its example and any further builds. By then it must not have
    /// crashed, nor have been refused a request.
    async fn wait_working(&self, further_builds: u32) -> Result<()> {
        let expected = match self.operator {
            CLOUDSTACK | PROXMOX => 3,
            ENTANGLE => 2,
            IMAGE_BUILDER => 1 + further_builds,
            _ => 1,
        };
        let metrics = eventually("the leader's passes", async || {
            let path = format!("/api/v1/namespaces/{}/pods/{}:8080", self.ns.name(), self.leader().await?);
            let args = ["get", "--raw", &format!("{path}/proxy/metrics")];
            let metrics = self.ns.cluster().run(Program::KUBECTL, &args).await?;
            let seen = sum_metric(&metrics, "reconcile_core_objects", &[]).unwrap_or_default();
            ensure!(seen == f64::from(expected), "{} has seen {seen} of {expected} objects", self.operator);
            Ok(Some(metrics))
        })
        .await?;
        assert!(!metrics.contains(r#"code="403""#), "{}", self.ns.pod_logs(&self.leader().await?).await?);
        for pod in self.pods().await? {
            assert!(
                items(&pod["status"]["containerStatuses"]).iter().all(|it| it["restartCount"] == 0),
                "{pod}"
            );
        }
        Ok(())
    }
}

async fn enforce(level: &str, ns: &Namespace) -> Result<()> {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    ns.patch("Namespace", ns.name(), json!({"metadata": {"labels": labels}})).await.map(drop)
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}
