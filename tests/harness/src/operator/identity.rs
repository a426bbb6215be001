//! Each operator process is a user of its own, so that the audit log tells their writes apart.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Operator, Origin, access};
use crate::{
    api::{read_kubeconfig, text},
    cluster::Cluster,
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

/// A ServiceAccount's user name and token.
#[derive(Clone)]
struct Login {
    user: String,
    token: String,
}

impl Identity {
    pub async fn create(operator: &Operator, namespace: &Namespace) -> Result<Self> {
        let cluster = namespace.cluster();
        let account = format!("{}-{:08x}", operator.name.replace('_', "-"), fastrand::u32(..));
        let (server, Login { user, token }) = match &operator.proxy {
            Some(proxy) => (json!({"server": proxy}), Login::shared(operator, &account, namespace).await?),
            None => (server(cluster.kubeconfig())?, Login::create(operator, &account, namespace).await?),
        };
        let kubeconfig = credentials::kubeconfig(&server, &json!({"token": token}), namespace.name());
        let kubeconfig = cluster.sandbox().write(&format!("{account}.kubeconfig"), kubeconfig)?;
        Ok(Self { account, user, kubeconfig })
    }
}

impl Login {
    async fn create(operator: &Operator, account: &str, namespace: &Namespace) -> Result<Self> {
        let mut access = match operator.origin {
            Origin::Binary => access::of_chart(operator, account, namespace).await?,
            Origin::Example | Origin::Peer => access::unlimited(account, namespace),
        };
        if operator.proxy.is_some() {
            access::make_every_namespace_home(&mut access);
        }
        namespace.apply_owned(access).await?;

        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", namespace.name());
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let reply = namespace.cluster().api.post(&format!("{accounts}/{account}/token"), &request).await?;
        let user = format!("system:serviceaccount:{}:{account}", namespace.name());
        Ok(Self { user, token: text(&reply, "/status/token")?.to_owned() })
    }

    /// The first login that was made for this operator in this cluster.
    async fn shared(operator: &Operator, account: &str, namespace: &Namespace) -> Result<Self> {
        static SHARED: Mutex<BTreeMap<(PathBuf, String), Login>> = Mutex::const_new(BTreeMap::new());
        let key = (namespace.cluster().kubeconfig().to_owned(), operator.name.clone());
        Ok(match SHARED.lock().await.entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Self::create(operator, account, namespace).await?).clone(),
        })
    }
}

impl Cluster {
    /// The API server's URL and the PEM certificate of its authority, for a proxy to reach it with.
    pub fn api_server(&self) -> Result<(String, Vec<u8>)> {
        let server = server(self.kubeconfig())?;
        let authority = BASE64_STANDARD.decode(text(&server, "/certificate-authority-data")?)?;
        Ok((text(&server, "/server")?.to_owned(), authority))
    }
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
