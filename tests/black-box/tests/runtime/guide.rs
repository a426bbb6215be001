//! The operator of docs/writing-an-operator.md, with the rights that its chart grants.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{Cluster, Namespace, Operator, Program, workspace};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

const NAME: &str = "volume-operator";
const VOLUME: &str =
    "{apiVersion: example.com/v1, kind: Volume, metadata: {name: data}, spec: {gibibytes: 8}}";

#[tokio::test]
async fn a_volume_is_made_once_across_a_crash_and_goes_with_its_object() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let array = Array::default();
    let kubeconfig = install_chart(&ns).await?;
    let operator = Operator::example(NAME).arg(format!("--array={}", array.serve().await?));
    let mut operator =
        operator.arg(format!("--kubeconfig={}", kubeconfig.path().display())).start(&ns).await?;

    ns.apply(VOLUME).await?;
    ns.wait_condition("Volume", "data", "Ready", "False", "Working").await?;
    operator.restart().await?;
    operator.wait_passes("volume", 1).await?;
    array.finish_jobs();
    ns.wait_ready("Volume", "data").await?;
    assert_eq!(array.requests(), [Some(8)]);

    ns.patch("Volume", "data", json!({"spec": {"gibibytes": 4}})).await?;
    ns.wait_condition("Volume", "data", "Stalled", "True", "InvalidSpec").await?;

    ns.delete("Volume", "data").await?;
    ns.wait_condition("Volume", "data", "Ready", "False", "Working").await?;
    array.finish_jobs();
    ns.wait_gone("Volume", "data").await?;
    assert_eq!(array.requests(), [Some(8), None]);
    Ok(())
}

/// Applies the example's chart, and returns a kubeconfig of its ServiceAccount.
async fn install_chart(ns: &Namespace) -> Result<NamedTempFile> {
    let cluster = ns.cluster();
    let chart = format!("{}/tests/black-box/examples/{NAME}/chart", workspace::root().display());
    let namespace = format!("--namespace={}", ns.name());
    let watched = format!("--set=watchNamespace={}", ns.name());
    ns.apply(&cluster.run(Program::HELM, &["template", NAME, &chart, &namespace, &watched]).await?).await?;

    let token = cluster.run(Program::KUBECTL, &["create", "token", NAME, &namespace]).await?;
    let (server, authority) = cluster.api_server()?;
    let server = json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority)});
    let kubeconfig = json!({
        "clusters": [{"name": NAME, "cluster": server}],
        "users": [{"name": NAME, "user": {"token": token.trim()}}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
        "current-context": NAME,
    });
    let file = NamedTempFile::new()?;
    std::fs::write(&file, kubeconfig.to_string())?;
    Ok(file)
}

/// A storage array with room for one volume, whose jobs run until the test finishes them.
#[derive(Clone, Default)]
struct Array(Arc<Mutex<Jobs>>);

#[derive(Default)]
struct Jobs {
    /// The size that each job asks for, or `None` to destroy the volume.
    requests: Vec<Option<u64>>,
    finished: usize,
}

impl Array {
    async fn serve(&self) -> Result<String> {
        let size = async |State(array): State<Self>| {
            let jobs = array.0.lock().unwrap();
            json!(jobs.requests[..jobs.finished].last().copied().flatten()).to_string()
        };
        let job = async |State(array): State<Self>| {
            let jobs = array.0.lock().unwrap();
            json!(if jobs.finished == jobs.requests.len() { "Done" } else { "Running" }).to_string()
        };
        let provision = async |State(array): State<Self>, body: String| {
            array.start(serde_json::from_str::<Value>(&body).unwrap()["gibibytes"].as_u64())
        };
        let destroy = async |State(array): State<Self>| array.start(None);
        let routes = Router::new().route("/volumes/{name}", get(size).put(provision).delete(destroy));
        let routes = routes.route("/jobs/{id}", get(job)).with_state(self.clone());

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(url)
    }

    fn start(&self, size: Option<u64>) -> String {
        let mut jobs = self.0.lock().unwrap();
        jobs.requests.push(size);
        json!(jobs.requests.len().to_string()).to_string()
    }

    fn finish_jobs(&self) {
        let mut jobs = self.0.lock().unwrap();
        jobs.finished = jobs.requests.len();
    }

    fn requests(&self) -> Vec<Option<u64>> {
        self.0.lock().unwrap().requests.clone()
    }
}
