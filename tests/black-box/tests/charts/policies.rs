//! The common chart's admission policies and roles for users, shown with a chart made for the test.

use anyhow::Result;
use harness::{Cluster, Program, Rights, eventually, workspace};
use serde_json::Value;
use tempfile::TempDir;

use crate::{CLOUDSTACK, first, name, of_kind, render};

const POLICY: &str = "ValidatingAdmissionPolicy";

const PERMISSIONS: &str = "
lease: example
namespaced: [{apiGroups: [example.test], resources: [gadgets], verbs: [get]}]
view: [{apiGroups: [example.test], resources: [gadgets], verbs: [get]}]
edit: [{apiGroups: [example.test], resources: [gadgets], verbs: [create]}]
";

const POLICIES: &str = r#"
{{- define "example.guard" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
validations:
  - expression: authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
    message: read Secrets first
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "first" "spec" "example.guard") }}
{{- include "operator.policy" (dict "root" . "name" "second" "spec" "example.guard") }}
"#;

struct Chart {
    path: String,
    _dir: TempDir,
}

fn example_chart() -> Result<Chart> {
    let dir = tempfile::tempdir()?;
    let write = |file: &str, text: &str| std::fs::write(dir.path().join(file), text);
    std::fs::create_dir(dir.path().join("templates"))?;
    std::os::unix::fs::symlink(workspace::chart("common/templates"), dir.path().join("templates/common"))?;
    write("Chart.yaml", "{apiVersion: v2, name: example, version: 1.0.0, appVersion: 1.0.0}")?;
    let values = std::fs::read_to_string(format!("{}/values.yaml", workspace::chart(CLOUDSTACK)))?;
    write("values.yaml", &values.replace("provider: {enabled: false}", ""))?;
    write("permissions.yaml", PERMISSIONS)?;
    write("templates/policies.yaml", POLICIES)?;
    Ok(Chart { path: dir.path().display().to_string(), _dir: dir })
}

/// The built-in roles that something among the objects is aggregated into.
fn aggregated_into(objects: &[Value]) -> Vec<&'static str> {
    let is_aggregated = |role: &&str| {
        let label = format!("rbac.authorization.k8s.io/aggregate-to-{role}");
        objects.iter().any(|object| object["metadata"]["labels"][&label] == "true")
    };
    ["view", "edit", "admin"].into_iter().filter(is_aggregated).collect()
}

#[tokio::test]
async fn the_right_to_write_is_aggregated_only_where_the_policies_judge_every_namespace() -> Result<()> {
    let chart = example_chart()?;
    for (values, policies, roles) in [
        ("", 2, &["view", "edit", "admin"][..]),
        ("admissionPolicies=null", 2, &["view", "edit", "admin"]),
        ("admissionPolicies.enabled=false", 0, &["view"]),
        ("watchNamespace=apps", 2, &["view"]),
    ] {
        let objects = render(&chart.path, values).await?;
        assert_eq!(of_kind(&objects, POLICY).count(), policies, "{values}");
        assert_eq!(aggregated_into(&objects), roles, "{values}");
        assert!(of_kind(&objects, "ClusterRole").any(|role| name(role).ends_with("-edit")), "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_without_the_policy_api_is_refused_until_the_policies_are_off() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let chart = example_chart()?;
    let old = "--api-versions=admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration";
    let refusal = cluster.run(Program::HELM, &["template", &chart.path, old]).await.unwrap_err().to_string();
    assert!(refusal.contains("set admissionPolicies.enabled=false"), "{refusal}");

    let args = ["template", &chart.path, old, "--set=admissionPolicies.enabled=false"];
    assert!(first(&workspace::parse_yaml(&cluster.run(Program::HELM, &args).await?)?, POLICY).is_err());
    Ok(())
}

#[tokio::test]
async fn releases_of_one_name_each_guard_the_namespace_that_they_watch() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let chart = example_chart()?;
    let watched = [cluster.namespace().await?, cluster.namespace().await?];
    let unwatched = cluster.namespace().await?;
    let user = unwatched
        .as_user(Rights::new().everywhere("{apiGroups: [''], resources: [configmaps], verbs: [create]}"))
        .await?;
    let config_map =
        serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}});

    for ns in &watched {
        let values = format!("--set=replicaCount=0,watchNamespace={}", ns.name());
        cluster
            .run(Program::HELM, &["install", "same", &chart.path, "--namespace", ns.name(), &values])
            .await?;
        let refusal = async || Ok(user.in_namespace(ns).create_as("test", config_map.clone()).await.err());
        let refusal = eventually("the policy to refuse", refusal).await?.to_string();
        assert!(refusal.contains("read Secrets first"), "{refusal}");
        ns.create_as("test", config_map.clone()).await?;
    }
    user.create_as("test", config_map).await.map(drop)
}
