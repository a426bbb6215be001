//! What a chart installs for the cluster's users: admission policies, and the roles that the policies make safe.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    api::{Api, items, query, text},
    wait::eventually,
};

/// The namespace that the policies are rendered for. It does not exist.
pub(crate) const RELEASE_NAMESPACE: &str = "harness-system";

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const AGGREGATE_TO: &str = "rbac.authorization.k8s.io/aggregate-to-";
const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

/// Applies the policies and aggregated roles among a chart's objects, and waits until the policies are enforced.
pub(crate) async fn install(api: &Api, objects: &[Value]) -> Result<()> {
    for object in
        objects.iter().filter(|it| it["kind"] == POLICY || it["kind"] == BINDING || is_aggregated(it))
    {
        apply(api, object).await?;
    }
    if objects.iter().any(|it| it["kind"] == POLICY) {
        wait_enforced(api).await?;
    }
    Ok(())
}

/// Waits until `view`, `edit` and `admin` hold the rules of every role that is aggregated into them.
pub(crate) async fn wait_aggregated(api: &Api) -> Result<()> {
    // Each is aggregated into the next.
    for role in ["view", "edit", "admin"] {
        let selector = query("labelSelector", &format!("{AGGREGATE_TO}{role}=true"));
        let parts = api.get(&format!("{CLUSTER_ROLES}?{selector}")).await?;
        let rules: Vec<_> = items(&parts["items"]).iter().flat_map(|part| items(&part["rules"])).collect();
        let is_complete = async || {
            let whole = api.get(&format!("{CLUSTER_ROLES}/{role}")).await?;
            Ok(rules.iter().all(|rule| items(&whole["rules"]).contains(rule)))
        };
        eventually(&format!("the role {role} to be aggregated"), is_complete).await?;
    }
    Ok(())
}

fn is_aggregated(object: &Value) -> bool {
    let labels = object["metadata"]["labels"].as_object();
    labels.is_some_and(|labels| labels.keys().any(|key| key.starts_with(AGGREGATE_TO)))
}

/// The server learns of policies in the order of their creation. So once a new one refuses, the earlier ones do.
async fn wait_enforced(api: &Api) -> Result<()> {
    let name = format!("harness-probe-{:08x}", fastrand::u32(..));
    let object = |kind: &str, spec: Value| {
        let api_version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": ["configmaps"], "resourceNames": [name],
    });
    let refuse =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let policy = apply(api, &object(POLICY, refuse)).await?;
    let binding =
        apply(api, &object(BINDING, json!({"policyName": name, "validationActions": ["Deny"]}))).await?;

    let is_refused = async || {
        let probe = json!({"metadata": {"name": name}});
        let Err(error) = api.post("/api/v1/namespaces/default/configmaps?dryRun=All", &probe).await else {
            return Ok(false);
        };
        ensure!(error.to_string().contains(POLICY), error);
        Ok(true)
    };
    eventually("the policies to be enforced", is_refused).await?;
    api.delete(&binding, &json!({})).await?;
    api.delete(&policy, &json!({})).await.map(drop)
}

/// Applies a cluster-scoped object, and returns its path.
async fn apply(api: &Api, object: &Value) -> Result<String> {
    let path = api.resource_of(object).await?.object("", text(object, "/metadata/name")?);
    api.apply(&path, object).await?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cluster, workspace::parse_yaml};

    const REFUSE_ONE_NAME: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: harness-test}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [secrets], resourceNames: [refused]}
  validations: [{expression: 'false', message: not that name}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: harness-test}
spec: {policyName: harness-test, validationActions: [Deny]}
";

    #[tokio::test]
    async fn a_policy_refuses_as_soon_as_it_is_installed() -> Result<()> {
        let ns = Cluster::private().await?.namespace().await?;
        install(&ns.cluster().api, &parse_yaml(REFUSE_ONE_NAME)?).await?;
        let refusal =
            ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: refused}}").await.unwrap_err();
        assert!(refusal.to_string().contains("not that name"), "{refusal}");
        Ok(())
    }
}
