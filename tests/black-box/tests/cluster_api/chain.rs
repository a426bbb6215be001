//! From a package in a Debian index to an upgraded cluster: image-builder-operator with its examples, real Jobs, real
//! Cluster API and our provider. Busybox is the builder, and the test applies as Flux does.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use black_box::repository::Repository;
use harness::cluster_api::{self, Management};
use harness::{
    Namespace, Node, Operator, Program, RunningOperator, condition, current_condition, eventually, workspace,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::enter;
use crate::subject::{Flavor, NAME, Subject, variable};
use crate::witness::Witness;

const EXAMPLES: &str = "deploy/examples/image-builder-operator/pipeline";
const AUTOMATION: &str = "InClusterUpgradeAutomation";
/// The names that the examples give their automation and their Plan.
const PRODUCTION: &str = "production";
const PLAN: &str = "ubuntu-1-34";
const FLUX: &str = "kustomize-controller";

/// The builder names an image after the digits of its package's version, so that the id also fits an integer.
const FIRST: &str = "134111";
const UNBOOTABLE: &str = "134211";
const MENDED: &str = "134299";
const THIRD: &str = "134311";

#[tokio::test]
async fn a_new_package_is_built_and_rolled_out_and_status_is_true_all_along() -> Result<()> {
    if let Some(obstacle) = cluster_api::obstacle().or(Node::obstacle().await) {
        harness::skip("the whole chain under real Cluster API", &obstacle);
        return Ok(());
    }
    let Some(repository) = Repository::start().await? else { return Ok(()) };
    let (management, subject) =
        tokio::try_join!(Management::start_with_node(), Subject::new(Flavor::Topology, "isolated"))?;
    let (ns, _provider) = enter(&management, "chain").await?;
    let operator = Operator::new("image-builder-operator").arg("--resync-period=2s").start(&ns).await?;
    let witness = Witness::new(&ns).await?;
    let uploads = management.cluster.node().context("there is no node")?.listen()?;
    uploads.set_nonblocking(true)?;
    let uploads = TcpListener::from_std(uploads)?;

    let story = async {
        let in_git = create_cluster(&management, &ns, &subject).await?;
        let mut chain = Chain { ns: &ns, subject: &subject, operator: &operator, repository, in_git };
        chain.release("1.33.5")?;
        chain.apply_examples(uploads.local_addr()?).await?;
        subject.wait_settled(&ns, "the first machines", 1, 1).await?;

        chain.release("1.34.1")?;
        chain.git_keeps_its_fields_until_the_recipe_hands_them_over().await?;
        chain.a_dry_run_asks_the_webhook().await?;
        chain.the_upgrade_waits_for_the_nodes().await?;
        chain.wait_upgraded("v1.34.1", FIRST).await?;

        chain.release("1.34.2")?;
        chain.a_newer_version_waits_for_the_rollout().await?;
        chain.a_mended_image_ends_the_stuck_rollout().await?;
        chain.wait_upgraded("v1.34.2", MENDED).await?;
        eventually("the watch to catch up", async || Ok(witness.ready_on().len() >= 2)).await?;

        chain.git_can_still_scale().await?;
        chain.git_raises_the_version_and_keeps_the_image().await?;
        assert_eq!(witness.ready_on(), [FIRST, MENDED]);
        subject.cloud.assert_requests_conform();
        anyhow::Ok(())
    };
    let result = tokio::select! {
        result = story => result,
        result = witness.run() => result,
        result = receive_templates(&uploads, &subject) => result,
        result = subject.run_kubelets(|vm| vm.template != UNBOOTABLE) => result,
    };
    result.with_context(|| management.logs())
}

/// CloudStack knows a template only once a build has sent its name. It returns only with an error.
async fn receive_templates(uploads: &TcpListener, subject: &Subject) -> Result<()> {
    loop {
        let mut upload = BufReader::new(uploads.accept().await?.0);
        let mut name = String::new();
        upload.read_line(&mut name).await?;
        subject.cloud.add_template(name.trim());
    }
}

/// The class also gets a nested integer for the image, as the Proxmox provider's has, and lists no version but the
/// first. Returns the Cluster's manifest.
async fn create_cluster(management: &Management, ns: &Namespace, subject: &Subject) -> Result<Value> {
    let mut objects = subject.manifests(management, ns).await?;
    let index = objects.iter().position(|it| it["kind"] == "Cluster").context("there is no Cluster")?;
    let mut cluster = objects.remove(index);
    for mut object in objects {
        if object["kind"] == "ClusterClass" {
            let properties = json!({"templateID": {"type": "integer"}, "sourceNode": {"type": "string"}});
            let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
            variables(&mut object["spec"]).push(json!({"name": "clone", "required": true, "schema": schema}));
            object["spec"]["kubernetesVersions"] = json!(["v1.33.5"]);
        }
        ns.apply_object(object).await?;
    }
    let clone = json!({"name": "clone", "value": {"templateID": 100, "sourceNode": "pve1"}});
    variables(&mut cluster["spec"]["topology"]).push(clone);
    apply_as_flux(ns, &cluster, "").await?;
    Ok(cluster)
}

fn variables(parent: &mut Value) -> &mut Vec<Value> {
    parent["variables"].as_array_mut().expect("it has variables")
}

async fn apply_as_flux(ns: &Namespace, cluster: &Value, options: &str) -> Result<()> {
    let path = format!("{}/{NAME}?fieldManager={FLUX}{options}", ns.collection_of(cluster).await?);
    ns.cluster().send("PATCH", &path, "application/apply-patch+yaml", cluster).await
}

struct Chain<'a> {
    ns: &'a Namespace,
    subject: &'a Subject,
    operator: &'a RunningOperator,
    repository: Repository,
    /// The Cluster's manifest.
    in_git: Value,
}

impl Chain<'_> {
    async fn git_keeps_its_fields_until_the_recipe_hands_them_over(&mut self) -> Result<()> {
        let owned =
            format!("{FLUX} owns spec.topology.version and the variable template and the variable clone");
        let message = self.says("FieldsOwnedElsewhere", &owned).await?;
        assert_eq!(self.patches()?, 0);
        self.set_mode("DryRun").await?;

        let kubectl = format!("| {}", Program::KUBECTL.path().await?.display());
        let recipe = message.split('`').nth(1).context("there is no command")?.replace("| kubectl", &kubectl);
        let home = tempfile::tempdir()?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &recipe])
            .env("KUBECONFIG", self.ns.cluster().kubeconfig())
            .env("HOME", home.path());
        black_box::finish(shell).await?;

        let topology = &mut self.in_git["spec"]["topology"];
        topology.as_object_mut().context("there is no topology")?.remove("version");
        variables(topology).retain(|variable| variable["name"] != "template");
        *variable(topology, "clone") = json!({"sourceNode": "pve1"});
        apply_as_flux(self.ns, &self.in_git, "").await
    }

    async fn a_dry_run_asks_the_webhook(&self) -> Result<()> {
        self.says("ErrorUpdatingVersion", "one of the versions defined in the ClusterClass").await?;
        self.ns.patch("ClusterClass", "cloudstack", json!({"spec": {"kubernetesVersions": null}})).await?;
        let preview =
            format!("from v1.33.5 to v1.34.1 and set its variable template, clone.templateID to {FIRST}");
        self.says("DryRun", &preview).await.map(drop)
    }

    async fn the_upgrade_waits_for_the_nodes(&self) -> Result<()> {
        let nodes = self.subject.vms();
        for node in &nodes {
            self.subject.workload.lose(&node.name).await?;
        }
        // `Available` itself also falls for a moment after an edit of the class.
        for kind in ["ControlPlaneAvailable", "WorkersAvailable"] {
            let is_down = |it: &Value| condition(it, kind).is_some_and(|it| it["status"] == "False");
            self.ns.wait_for("Cluster", NAME, &format!("{kind} to fall"), is_down).await?;
        }
        self.set_mode("Reconcile").await?;
        self.says("ClusterNotAvailable", "After that, will upgrade").await?;
        self.wait_passes().await?;
        assert_eq!(self.patches()?, 0);
        for node in &nodes {
            self.subject.workload.recover(&node.name).await?;
        }
        Ok(())
    }

    async fn a_newer_version_waits_for_the_rollout(&self) -> Result<()> {
        self.subject.wait_vms("a new machine", |vms| vms.iter().any(|vm| vm.template == UNBOOTABLE)).await?;
        self.release("1.34.3")?;
        self.says("RolloutInProgress", "After that, will upgrade Cluster demo from v1.34.2 to v1.34.3")
            .await?;
        self.wait_passes().await?;
        assert_eq!(self.patches()?, 2);

        // The operator knows the webhook's refusal by these words, should it ever be the later to learn of a rollout.
        let too_soon =
            self.ns.patch("Cluster", NAME, json!({"spec": {"topology": {"version": "v1.34.3"}}})).await;
        assert!(too_soon.is_err_and(|refusal| refusal.to_string().contains("version cannot be changed")));
        self.edit("Plan", PLAN, json!({"versionRange": "v1.34.2"})).await
    }

    async fn a_mended_image_ends_the_stuck_rollout(&self) -> Result<()> {
        self.edit(AUTOMATION, PRODUCTION, json!({"progressDeadlineSeconds": 5})).await?;
        self.says("RolloutStuck", "register another of v1.34.2").await?;
        self.subject.cloud.add_template(MENDED);
        self.ns
            .apply(&format!(
                "{{apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1, kind: MachineImage,
                  metadata: {{name: mended, labels: {{os: ubuntu-2404}}}},
                  spec: {{version: v1.34.2, id: '{MENDED}', jobTemplate: {{spec: {{containers: [{{name: none}}]}}}}}}}}"
            ))
            .await?;
        self.subject
            .wait_vms("the dead one to go", |vms| vms.iter().all(|vm| vm.template != UNBOOTABLE))
            .await?;
        self.edit(AUTOMATION, PRODUCTION, json!({"progressDeadlineSeconds": null})).await
    }

    async fn git_can_still_scale(&mut self) -> Result<()> {
        self.in_git["spec"]["topology"]["workers"]["machineDeployments"][0]["replicas"] = json!(2);
        apply_as_flux(self.ns, &self.in_git, "").await?;
        self.wait_topology("v1.34.2", MENDED).await
    }

    async fn git_raises_the_version_and_keeps_the_image(&mut self) -> Result<()> {
        self.in_git["spec"]["topology"]["version"] = json!("v1.34.3");
        apply_as_flux(self.ns, &self.in_git, "&force=true").await?;
        self.says("ImageMismatch", &format!("its image {MENDED} is one of v1.34.2")).await?;
        self.edit("Plan", PLAN, json!({"versionRange": "v1.34.x"})).await?;
        self.says("ImageMismatch", &format!("Set the variable to {THIRD}")).await?;
        assert_eq!(self.patches()?, 3);

        self.edit(AUTOMATION, PRODUCTION, json!({"followRebuilds": true})).await?;
        self.wait_topology("v1.34.3", THIRD).await?;
        self.says("RolloutInProgress", "").await.map(drop)
    }

    /// Applies the examples, with the local index, a builder that needs no cloud, and no optional limit on upgrades.
    async fn apply_examples(&self, uploads: SocketAddr) -> Result<()> {
        let script = format!(
            "id=$(echo $KUBERNETES_PACKAGE_VERSION | tr -cd 0-9); echo $id | nc {} {}; echo $id >/dev/termination-log",
            uploads.ip(),
            uploads.port()
        );
        let builder = json!({"name": "build", "image": "busybox:1.37", "command": ["sh", "-ec", script]});
        let job = json!({"spec": {"containers": [builder], "volumes": null}});
        let automation = json!({
            "clusterName": NAME,
            "additionalTopologyVariables": ["clone.templateID"],
            "followRebuilds": null,
            "maintenanceWindow": null,
        });
        for file in workspace::yaml_files(&workspace::root().join(EXAMPLES))? {
            for mut object in workspace::parse_yaml(&fs::read_to_string(file)?)? {
                let edit = match object["kind"].as_str() {
                    Some("DebianRepositorySource") => json!({"spec": {"url": self.repository.url}}),
                    Some("MachineImageTemplate") => {
                        json!({"spec": {"template": {"spec": {"jobTemplate": job}}}})
                    }
                    Some(AUTOMATION) => json!({"metadata": {"annotations": null}, "spec": automation}),
                    _ => json!({}),
                };
                json_patch::merge(&mut object, &edit);
                self.ns.apply_object(object).await?;
            }
        }
        self.says("MachineImageDetailsVersionNotSet", "").await.map(drop)
    }

    fn release(&self, version: &str) -> Result<()> {
        self.repository.add("kubeadm", &format!("{version}-1.1"), "amd64")?;
        self.repository.publish("gzip")
    }

    /// Waits for `Ready`, by when CloudStack must run nothing but the image.
    async fn wait_upgraded(&self, version: &str, image: &str) -> Result<()> {
        self.says("ClusterUsingLatestVersion", version).await?;
        assert_eq!(Vec::from_iter(self.subject.vms().into_iter().map(|vm| vm.template)), [image; 2]);
        assert!(
            self.ns.list("Machine", "").await?.iter().all(|machine| machine["spec"]["version"] == version)
        );
        self.wait_topology(version, image).await?;
        self.subject.wait_settled(self.ns, version, 1, 1).await
    }

    async fn wait_topology(&self, version: &str, image: &str) -> Result<()> {
        let clone = json!({"templateID": image.parse::<u32>()?, "sourceNode": "pve1"});
        let holds = |cluster: &Value| {
            let topology = &mut cluster["spec"]["topology"].clone();
            topology["version"] == version
                && *variable(topology, "template") == image
                && *variable(topology, "clone") == clone
        };
        self.ns.wait_for("Cluster", NAME, &format!("{version} on {image}"), holds).await.map(drop)
    }

    /// Waits until `Ready` has a reason and a message that contains `text`, and returns the message.
    async fn says(&self, reason: &str, text: &str) -> Result<String> {
        let message = |automation: &Value| {
            let ready = current_condition(automation, "Ready").filter(|ready| ready["reason"] == reason)?;
            ready["message"].as_str().filter(|message| message.contains(text)).map(str::to_owned)
        };
        let awaited = format!("{reason}: {text}");
        let automation =
            self.ns.wait_for(AUTOMATION, PRODUCTION, &awaited, |it| message(it).is_some()).await?;
        message(&automation).context("the message is gone")
    }

    async fn wait_passes(&self) -> Result<()> {
        self.operator.wait_passes("inclusterupgradeautomation", 2).await
    }

    async fn edit(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        self.ns.patch(kind, name, json!({"spec": spec})).await.map(drop)
    }

    async fn set_mode(&self, mode: &str) -> Result<()> {
        let annotated = json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}});
        self.ns.patch(AUTOMATION, PRODUCTION, annotated).await.map(drop)
    }

    /// How often the operator has changed the Cluster. No patch may have been refused, but for a conflict.
    fn patches(&self) -> Result<usize> {
        let mut sent = self.operator.writes()?;
        sent.retain(|write| write.resource == "clusters" && write.code != 409);
        ensure!(sent.iter().all(|write| write.code == 200), "a patch was refused: {sent:?}");
        Ok(sent.len())
    }
}
