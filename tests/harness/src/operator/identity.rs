//! Each operator process is a user of its own, so that the audit log tells their writes apart.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    api::{read_kubeconfig, text},
    credentials,
    namespace::Namespace,
};

const TOKEN_SECONDS: u32 = 7 * 24 * 60 * 60;

pub(super) struct Identity {
    /// The ServiceAccount's name, which is unique in the cluster.
    pub account: String,
    /// The name that the API server knows it by.
    pub user: String,
    pub kubeconfig: PathBuf,
}

impl Identity {
    pub async fn create(operator: &str, namespace: &Namespace) -> Result<Self> {
        let cluster = namespace.cluster();
        let account = format!("{}-{:08x}", operator.replace('_', "-"), fastrand::u32(..));
        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", namespace.name());
        cluster.api.post(&accounts, &json!({"metadata": {"name": account}})).await?;
        grant_access(&account, namespace).await?;

        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let reply = cluster.api.post(&format!("{accounts}/{account}/token"), &request).await?;
        let login = json!({"token": text(&reply, "/status/token")?});
        let kubeconfig = credentials::kubeconfig(&server(cluster.kubeconfig())?, &login, namespace.name());
        Ok(Self {
            user: format!("system:serviceaccount:{}:{account}", namespace.name()),
            kubeconfig: cluster.sandbox().write(&format!("{account}.kubeconfig"), kubeconfig)?,
            account,
        })
    }
}

/// Decides what an operator may do. The namespace owns the binding, so deleting it takes the grant away.
async fn grant_access(account: &str, namespace: &Namespace) -> Result<()> {
    let uid = &namespace.get("Namespace", namespace.name()).await?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace.name(), "uid": uid});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": account, "ownerReferences": [owner]},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace.name()}],
    });
    namespace.apply_object(binding).await.map(drop)
}

/// The `cluster` entry of a kubeconfig's current context.
fn server(kubeconfig: &Path) -> Result<Value> {
    let config = read_kubeconfig(kubeconfig)?;
    let context = config.contexts.iter().find(|it| Some(&it.name) == config.current_context.as_ref());
    let name = &context.and_then(|it| it.context.as_ref()).context("the kubeconfig has no context")?.cluster;
    let entry =
        config.clusters.iter().find(|it| it.name == *name).context("the kubeconfig has no cluster")?;
    Ok(serde_json::to_value(&entry.cluster)?)
}
