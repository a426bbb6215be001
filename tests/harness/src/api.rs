//! An untyped Kubernetes client that finds kinds by discovery.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::{
    sandbox::lock,
    status::condition,
    wait::{Patience, TIMEOUT},
};

const JSON: &str = "application/json";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Discovery lags a moment behind a new CRD.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);

/// A client is tied to the runtime that made it, so each test makes its own.
#[derive(Clone)]
pub(crate) struct Api {
    pub client: kube::Client,
    resources: Arc<Mutex<Vec<Resource>>>,
}

/// One version of a kind that the server serves.
#[derive(Clone)]
pub(crate) struct Resource {
    pub api_version: String,
    pub kind: String,
    plural: String,
    pub namespaced: bool,
    pub has_status: bool,
}

impl Resource {
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = if self.namespaced { format!("namespaces/{namespace}/") } else { String::new() };
        format!("/{root}/{}/{scope}{}", self.api_version, self.plural)
    }

    pub fn object(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }

    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        Ok(Self { client: config(kubeconfig).await?.try_into()?, resources: Arc::default() })
    }

    /// A client whose requests the server judges as those of `user`.
    pub async fn impersonate(&self, kubeconfig: &Path, user: &str) -> Result<Self> {
        let mut config = config(kubeconfig).await?;
        config.auth_info.impersonate = Some(user.to_owned());
        Ok(Self { client: config.try_into()?, resources: self.resources.clone() })
    }

    /// Finds `Kind` or `Kind.group`. Without an API version, the one that the server prefers is taken.
    pub async fn resource(&self, kind: &str, api_version: Option<&str>) -> Result<Resource> {
        let matches = |it: &&Resource| {
            (it.kind == kind || kind.split_once('.') == Some((&it.kind, it.group())))
                && api_version.is_none_or(|wanted| wanted == it.api_version)
        };
        let find = || lock(&self.resources).iter().find(matches).cloned();
        let mut patience = Patience::new(DISCOVERY_TIMEOUT);
        loop {
            if let Some(resource) = find() {
                return Ok(resource);
            }
            let version = api_version.unwrap_or("any version");
            ensure!(
                patience.pause().await,
                "the cluster does not serve {kind} in {version}: install its CRD"
            );
            let mut resources = self.discover("/api").await?;
            resources.extend(self.discover("/apis").await?);
            *lock(&self.resources) = resources;
        }
    }

    /// The resource of a manifest.
    pub async fn resource_of(&self, object: &Value) -> Result<Resource> {
        self.resource(text(object, "/kind")?, Some(text(object, "/apiVersion")?)).await
    }

    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.send(Request::get(path).body(Vec::new())?).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path).await?)?)
    }

    pub async fn try_get(&self, path: &str) -> Result<Option<Value>> {
        match self.get(path).await {
            Err(error) if is_refusal(&error, 404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.write(Method::POST, path, JSON, body).await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Value> {
        self.write(Method::DELETE, path, JSON, options).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=harness-edit&fieldValidation=Strict");
        self.write(Method::PATCH, &path, "application/merge-patch+json", patch).await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=harness&force=true");
        self.write(Method::PATCH, &path, "application/apply-patch+yaml", object).await
    }

    /// Applies CRDs, and waits until their kinds are served.
    pub async fn install_crds(&self, crds: &[Value]) -> Result<()> {
        for crd in crds {
            self.apply(&crd_path(crd)?, crd).await?;
        }
        for crd in crds {
            let path = crd_path(crd)?;
            let mut patience = Patience::new(TIMEOUT);
            while condition(&self.get(&path).await?, "Established").is_none_or(|it| it["status"] != "True") {
                ensure!(patience.pause().await, "{path} was never established");
            }
            let kind = format!("{}.{}", text(crd, "/spec/names/kind")?, text(crd, "/spec/group")?);
            self.resource(&kind, None).await?;
        }
        Ok(())
    }

    async fn discover(&self, path: &str) -> Result<Vec<Resource>> {
        let request = Request::get(path).header(header::ACCEPT, DISCOVERY).body(Vec::new())?;
        let groups: Value = serde_json::from_str(&self.send(request).await?)?;
        let mut resources = Vec::new();
        for group in items(&groups["items"]) {
            let prefix =
                group["metadata"]["name"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
            for version in items(&group["versions"]) {
                let api_version = format!("{prefix}{}", text(version, "/version")?);
                resources
                    .extend(items(&version["resources"]).iter().filter_map(|it| parse(&api_version, it)));
            }
        }
        Ok(resources)
    }

    pub async fn write(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        Ok(serde_json::from_str(&self.send(request.body(serde_json::to_vec(body)?)?).await?)?)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<String> {
        let summary = format!("{} {}", request.method(), request.uri().path());
        match tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(kube::Error::Api(status))) => {
                bail!(Refusal { code: status.code, message: status.message })
            }
            Ok(Err(error)) => Err(anyhow!(error).context(summary)),
            Err(_) => bail!("{summary} got no answer"),
        }
    }
}

/// The server's answer to a request that it did not carry out.
#[derive(Debug)]
struct Refusal {
    code: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.code)
    }
}

/// Whether the server answered with this HTTP status.
pub(crate) fn is_refusal(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|it| it.code == code)
}

async fn config(kubeconfig: &Path) -> Result<kube::Config> {
    let file = read_kubeconfig(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    if config.cluster_url.host() == Some("127.0.0.1") {
        config.proxy_url = None;
    }
    Ok(config)
}

fn parse(api_version: &str, entry: &Value) -> Option<Resource> {
    Some(Resource {
        api_version: api_version.to_owned(),
        kind: entry["responseKind"]["kind"].as_str()?.to_owned(),
        plural: entry["resource"].as_str()?.to_owned(),
        namespaced: entry["scope"] == "Namespaced",
        has_status: items(&entry["subresources"]).iter().any(|it| it["subresource"] == "status"),
    })
}

pub(crate) fn crd_path(crd: &Value) -> Result<String> {
    Ok(format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", text(crd, "/metadata/name")?))
}

pub(crate) fn read_kubeconfig(path: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(path).with_context(|| format!("cannot read the kubeconfig {}", path.display()))
}

/// The elements of a list that may be absent.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The string at a JSON pointer.
pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("the object has no {pointer}"))
}

/// A query string of one parameter.
pub(crate) fn query(name: &str, value: &str) -> String {
    form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
}
