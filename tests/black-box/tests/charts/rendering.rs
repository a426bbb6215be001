//! What the charts render.

use anyhow::Result;
use harness::{Cluster, Program, workspace::chart};
use serde_json::{Value, json};

use crate::{CLOUDSTACK, ENTANGLE, OPERATORS, PROXMOX, SWIFT};
use crate::{first, generated_crds, items, name, of_kind, package, render};

const CRD: &str = "CustomResourceDefinition";
const MONITORED: &str = "serviceMonitor.enabled=true,prometheusRule.enabled=true";

#[tokio::test]
async fn a_package_renders_what_its_folder_does_at_the_workspaces_version() -> Result<()> {
    let (cluster, dir) = (Cluster::shared().await?, tempfile::tempdir()?);
    for operator in OPERATORS {
        cluster.run(Program::HELM, &["lint", "--strict", &chart(operator), "--set", MONITORED]).await?;
        let objects = render(&package(&cluster, operator, dir.path()).await?, MONITORED).await?;
        assert_eq!(objects, render(&chart(operator), MONITORED).await?, "{operator}");
        let pod = &first(&objects, "Deployment")?["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], format!("{operator}:{}", env!("CARGO_PKG_VERSION")));
    }
    Ok(())
}

#[tokio::test]
async fn the_crds_are_the_generated_ones_and_can_be_left_out() -> Result<()> {
    for operator in OPERATORS {
        let objects = render(&chart(operator), "").await?;
        let rendered: Vec<_> = of_kind(&objects, CRD).map(|crd| crd["spec"].to_string()).collect();
        let generated: Vec<_> = generated_crds(operator)?.iter().map(|crd| crd["spec"].to_string()).collect();
        assert_eq!(rendered, generated, "{operator}");
        assert_eq!(rendered.is_empty(), operator == CLOUDSTACK, "{operator}");
        assert!(first(&render(&chart(operator), "crds.enabled=false").await?, CRD).is_err(), "{operator}");
    }
    let refusal = render(&chart(CLOUDSTACK), "crds.enabled=true").await.unwrap_err();
    assert!(refusal.to_string().contains("has no CRDs of its own"), "{refusal}");
    let provider = render(&chart(CLOUDSTACK), "provider.enabled=true").await?;
    assert_eq!(first(&provider, CRD)?["metadata"]["labels"]["cluster.x-k8s.io/v1beta2"], "v1beta3");
    Ok(())
}

fn read_crds() -> Value {
    json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]})
}

#[tokio::test]
async fn no_rule_has_a_wildcard_or_lets_an_operator_widen_its_access() -> Result<()> {
    for operator in OPERATORS {
        let objects = render(&chart(operator), "").await?;
        let rules: Vec<_> = objects.iter().flat_map(|object| items(&object["rules"])).collect();
        assert!(!rules.is_empty(), "{operator}");
        for rule in rules.iter().filter(|rule| ***rule != read_crds()).map(ToString::to_string) {
            for word in
                ["*", "rbac.authorization", "apiextensions", "serviceaccounts", "impersonate", "/exec"]
            {
                assert!(!rule.contains(word), "{operator}: {rule}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn beyond_one_namespace_an_operator_reads_only_crds_unless_its_kinds_are_cluster_scoped() -> Result<()>
{
    for operator in OPERATORS {
        let no_webhook = if operator == ENTANGLE { ",webhook.enabled=false" } else { "" };
        let values = format!("watchNamespace=apps,crds.enabled=false{no_webhook}");
        let objects = render(&chart(operator), &values).await?;
        let is_bound = |role: &&Value| {
            of_kind(&objects, "ClusterRoleBinding").any(|it| it["roleRef"]["name"] == name(role))
        };
        let roles = of_kind(&objects, "ClusterRole").filter(is_bound);
        let rules: Vec<_> = roles.flat_map(|role| items(&role["rules"])).collect();
        assert!(rules.contains(&&read_crds()), "{operator}");
        assert_eq!(rules.len() > 1, operator == PROXMOX, "{operator}");
        assert!(rules.iter().all(|rule| !rule.to_string().contains("secrets")), "{operator}");
    }
    Ok(())
}

#[tokio::test]
async fn a_typo_is_refused_by_name() -> Result<()> {
    for (values, named) in [
        ("replicas=3", "replicas"),
        ("replicaCount=-1", "replicaCount"),
        ("image.repo=a", "repo"),
        ("image.repository=registry.lan:5000/a:1", "repository"),
        ("image.pullPolicy=always", "pullPolicy"),
        ("mode=dryrun", "mode"),
        ("watchNamespace=a b", "watchNamespace"),
        ("crds.install=false", "install"),
        ("resources.limit.memory=1Gi", "limit"),
        ("resources.limits.memroy=1Gi", "memroy"),
        ("extraEnv[0].name=A,extraEnv[0].vaule=b", "vaule"),
        ("imagePullSecrets[0]=plain", "imagePullSecrets"),
        ("serviceMonitor.enable=true", "enable"),
    ] {
        let refusal = render(&chart(ENTANGLE), values).await.expect_err(values).to_string();
        let complaint = refusal.split_once("schema(s)").map_or("", |(_, complaint)| complaint);
        assert!(complaint.contains(named), "{values}: {refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn one_replica_has_no_disruption_budget() -> Result<()> {
    assert!(first(&render(&chart(ENTANGLE), "").await?, "PodDisruptionBudget").is_ok());
    assert!(first(&render(&chart(ENTANGLE), "replicaCount=1").await?, "PodDisruptionBudget").is_err());
    Ok(())
}

/// The values that go into the pod's spec under their own names.
fn placement() -> Value {
    let term = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    json!({
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"infra": "true"},
        "tolerations": [{"key": "infra", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
        "priorityClassName": "high",
    })
}

#[tokio::test]
async fn every_value_reaches_the_stored_deployment_as_it_was_given() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let (text, tag) = ("a: b # {{ c }}\n\"d\"", format!("1.2@sha256:{}", "0a".repeat(32)));
    let mut values = json!({
        "crds": {"enabled": false},
        "image": {"repository": "registry.lan:5000/a", "tag": tag, "pullPolicy": "Never"},
        "replicaCount": 0,
        "mode": "DryRun",
        "watchNamespace": ns.name(),
        "extraArgs": [text],
        "extraEnv": [{"name": "A", "value": text}],
        "extraVolumes": [{"name": "v", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "v", "mountPath": "/v"}],
        "resources": {"limits": {"cpu": null, "memory": "1Gi"}},
        "commonLabels": {"team": "1", "app.kubernetes.io/name": "other"},
        "podLabels": {"pod": "true"},
        "podAnnotations": {"note": text},
    });
    json_patch::merge(&mut values, &placement());
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let from_file = format!("--values={}", file.path().display());
    let args = ["install", "with.dot", &chart(SWIFT), "--namespace", ns.name(), &from_file];
    ns.cluster().run(Program::HELM, &args).await?;

    let deployment = ns.list("Deployment", "team=1").await?.remove(0);
    let template = &deployment["spec"]["template"];
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    for (field, value) in placement().as_object().into_iter().flatten() {
        assert_eq!(&pod[field], value, "{field}");
    }
    let labels = &template["metadata"]["labels"];
    assert_eq!([&labels["team"], &labels["pod"], &labels["app.kubernetes.io/name"]], ["1", "true", SWIFT]);
    assert_eq!(deployment["spec"]["replicas"], 0);
    assert_eq!(template["metadata"]["annotations"], values["podAnnotations"]);
    assert_eq!(container["image"], format!("registry.lan:5000/a:{tag}"));
    assert_eq!(container["imagePullPolicy"], "Never");
    let beside_the_operator =
        format!("--swift-image=registry.lan:5000/openstack-swift:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(
        items(&container["args"])[2..],
        ["--mode=DryRun", &format!("--namespace={}", ns.name()), &beside_the_operator, text]
    );
    assert_eq!(container["env"][1], values["extraEnv"][0]);
    assert_eq!(container["resources"]["limits"], json!({"memory": "1Gi"}));
    assert_eq!(pod["volumes"], values["extraVolumes"]);
    assert_eq!(container["volumeMounts"], values["extraVolumeMounts"]);
    Ok(())
}
