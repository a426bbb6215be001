//! What an operator's ServiceAccount may do.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Operator;
use crate::{cluster::Cluster, namespace::Namespace, workspace};

/// Stands for the namespace in a rendered chart, so that one rendering serves every test.
const ANY_NAMESPACE: &str = "any-namespace";

/// The ServiceAccount, roles and bindings of an operator's chart.
pub(super) async fn of_chart(
    operator: &Operator,
    account: &str,
    namespace: &Namespace,
) -> Result<Vec<Value>> {
    let any_account = format!("{}-any-account", operator.name);
    let yaml = render_rbac(operator, &any_account, namespace.cluster()).await?;
    workspace::parse_yaml(&yaml.replace(&any_account, account).replace(ANY_NAMESPACE, namespace.name()))
}

/// A ServiceAccount that may do anything, for programs that have no chart here.
pub(super) fn unlimited(account: &str, namespace: &Namespace) -> Vec<Value> {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": account},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace.name()}],
    });
    vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}), binding]
}

/// Extends what the chart allows in the operator's own namespace, for an account that operators in many share.
pub(super) fn make_every_namespace_home(objects: &mut [Value]) {
    let is_home = |it: &Value| it["metadata"]["name"].as_str().is_some_and(|name| name.ends_with("-home"));
    for object in objects.iter_mut().filter(|it| is_home(it)) {
        object["metadata"]["namespace"] = Value::Null;
        if object["kind"] == "RoleBinding" {
            object["kind"] = json!("ClusterRoleBinding");
            object["roleRef"]["kind"] = json!("ClusterRole");
        } else {
            object["kind"] = json!("ClusterRole");
        }
    }
}

async fn render_rbac(operator: &Operator, release: &str, cluster: &Cluster) -> Result<String> {
    static RENDERED: Mutex<BTreeMap<(String, Vec<String>), String>> = Mutex::const_new(BTreeMap::new());
    let key = (operator.name.clone(), operator.chart_values.clone());
    let mut rendered = RENDERED.lock().await;
    if let Some(yaml) = rendered.get(&key) {
        return Ok(yaml.clone());
    }
    let all = cluster.render_chart(&operator.name, release, ANY_NAMESPACE, &operator.chart_values).await?;
    // Helm begins each document with a comment that names its template.
    let rbac: Vec<_> =
        all.split("\n---\n").filter(|it| it.contains("/templates/common/rbac.yaml\n")).collect();
    Ok(rendered.entry(key).or_insert(rbac.join("\n---\n")).clone())
}
