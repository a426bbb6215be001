//! The chart's webhook configuration and roles, leading to operators that run beside the API server.

use anyhow::{Context, Result};
use harness::{Cluster, Namespace, Operator, Port, Program, RunningOperator, eventually, workspace};
use serde_json::{Value, json};

use crate::{namespace, operator};

pub const CONFIGURATION: &str = "MutatingWebhookConfiguration";
pub const PATH: &str = "/mutate-entangle-kairos-x-io-v1alpha1-entanglement";

pub struct Webhook {
    pub ns: Namespace,
    /// The name of the configuration, and of the Secret with its certificates.
    pub name: String,
}

impl Webhook {
    /// It calls `port`, for the pods of a new namespace.
    pub async fn install(port: &Port) -> Result<Self> {
        let ns = namespace(&Cluster::shared().await?).await?;
        let (chart, only_here) =
            (workspace::chart("entangle-operator"), format!("--set=watchNamespace={}", ns.name()));
        let args =
            ["template", "a", &chart, "-n", ns.name(), &only_here, "--show-only=templates/webhook.yaml"];
        let mut name = None;
        for mut object in workspace::parse_yaml(&ns.cluster().run(Program::HELM, &args).await?)? {
            if object["subjects"].is_array() {
                object["subjects"] =
                    json!([{"kind": "Group", "name": format!("system:serviceaccounts:{}", ns.name())}]);
            }
            if object["kind"] == CONFIGURATION {
                for webhook in object["webhooks"].as_array_mut().unwrap() {
                    assert_eq!(webhook["clientConfig"]["service"]["path"], PATH);
                    webhook["clientConfig"] = json!({"url": url(port)});
                }
                name = object["metadata"]["name"].as_str().map(str::to_owned);
            }
            ns.apply_object(object).await?;
        }
        Ok(Self { ns, name: name.context("the chart has no webhook")? })
    }

    /// Installs one, and waits until an operator with these further flags answers it.
    pub async fn start(flags: &[&str]) -> Result<(Self, RunningOperator, Port)> {
        let port = Port::reserve()?;
        let webhook = Self::install(&port).await?;
        let operator = flags.iter().fold(webhook.operator(&port), |operator, flag| operator.arg(*flag));
        let operator = operator.start(&webhook.ns).await?;
        webhook.wait_answered_by(&operator).await?;
        Ok((webhook, operator, port))
    }

    pub fn operator(&self, port: &Port) -> Operator {
        operator().arg(listen_on(port)).arg(format!("--webhook-configuration={}", self.name))
    }

    /// The API server takes a moment to learn of a configuration.
    pub async fn wait_answered_by(&self, operator: &RunningOperator) -> Result<()> {
        let labels = [("webhook", PATH), ("code", "200")];
        let answered = async || operator.metric("controller_runtime_webhook_requests_total", &labels).await;
        let before = answered().await?;
        eventually("the webhook to be called", async || {
            self.create(pod(json!({}))).await?;
            Ok(answered().await? > before)
        })
        .await
    }

    /// Leads the API server to another port, as a Service would.
    pub async fn redirect(&self, port: &Port) -> Result<()> {
        let patch = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": url(port)}]);
        let args = ["patch", CONFIGURATION, &self.name, "--type=json", "--patch", &patch.to_string()];
        self.ns.cluster().run(Program::KUBECTL, &args).await.map(drop)
    }

    pub async fn create(&self, pod: Value) -> Result<Value> {
        self.ns.create_as("test", pod).await
    }
}

/// A pod that asks for a tunnel by its labels, and has these keys as annotations.
pub fn pod(keys: Value) -> Value {
    let prefixed = |keys: Value| -> Value {
        let keys = keys.as_object().unwrap().clone().into_iter();
        keys.map(|(key, value)| (format!("entanglement.kairos.io/{key}"), value)).collect()
    };
    let labels = prefixed(json!({"name": "network", "service": "db", "target_port": "5432"}));
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "app-", "labels": labels, "annotations": prefixed(keys)},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    })
}

pub fn listen_on(port: &Port) -> String {
    format!("--webhook-bind-address=127.0.0.1:{}", port.number)
}

pub fn url(port: &Port) -> String {
    format!("https://127.0.0.1:{}{PATH}", port.number)
}
