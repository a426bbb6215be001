//! What an operator's ServiceAccount may do.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{cluster::Cluster, namespace::Namespace, programs::Program, workspace};

/// Stands for the namespace in a rendered chart, so that one rendering serves every test.
const ANY_NAMESPACE: &str = "any-namespace";

/// The ServiceAccount, roles and bindings of an operator's chart with its default values.
pub(super) async fn of_chart(operator: &str, account: &str, namespace: &Namespace) -> Result<Vec<Value>> {
    let any_account = format!("{operator}-any-account");
    let yaml = render(operator, &any_account, namespace.cluster()).await?;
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

/// The namespace owns the objects, so deleting it takes the grant away.
pub(super) async fn grant(objects: Vec<Value>, namespace: &Namespace) -> Result<()> {
    let uid = &namespace.get("Namespace", namespace.name()).await?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace.name(), "uid": uid});
    for mut object in objects {
        object["metadata"]["ownerReferences"] = json!([owner]);
        namespace.apply_object(object).await?;
    }
    Ok(())
}

async fn render(operator: &str, release: &str, cluster: &Cluster) -> Result<String> {
    static RENDERED: Mutex<BTreeMap<String, String>> = Mutex::const_new(BTreeMap::new());
    let mut rendered = RENDERED.lock().await;
    if let Some(yaml) = rendered.get(operator) {
        return Ok(yaml.clone());
    }
    let chart = workspace::chart(operator);
    let only_rbac = "--show-only=templates/common/rbac.yaml";
    let args = ["template", release, &chart, "--namespace", ANY_NAMESPACE, only_rbac];
    let yaml = cluster.run(Program::HELM, &args).await?;
    rendered.insert(operator.to_owned(), yaml.clone());
    Ok(yaml)
}
