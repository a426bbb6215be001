//! Kubernetes Events about a reconciled object.

use k8s_openapi::api::core::v1::Event as CoreEvent;
use kube::api::ApiResource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::json::{meta, now};
use super::server::{ApiServer, collection};
use crate::outcome::{describe, shorten};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    /// Logs the event and sends it. Events are best effort, so a refusal is only logged.
    pub async fn publish(&self, server: &ApiServer, about: &Value) {
        if self.warning {
            tracing::warn!(reason = self.reason, "{}", self.message);
        } else {
            tracing::info!(reason = self.reason, "{}", self.message);
        }
        // Events about cluster-scoped objects live in the default namespace.
        let namespace = about["metadata"]["namespace"].as_str().unwrap_or("default");
        let events = collection(&ApiResource::erase::<CoreEvent>(&()), Some(namespace));
        if let Err(error) = server.create::<IgnoredAny>(&events, &self.render(server.manager, about)).await {
            tracing::warn!("Could not record an event: {}", describe(&error.into()));
        }
    }

    fn render(&self, operator: &str, about: &Value) -> Value {
        let name = meta(about, "name");
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let kind = about["kind"].as_str().unwrap_or_default();
        // Names that rise with time keep the events of one second in order.
        let serial = k8s_openapi::jiff::Timestamp::now().as_nanosecond();
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{serial:x}")},
            "involvedObject": {
                "apiVersion": about["apiVersion"],
                "kind": kind,
                "namespace": about["metadata"]["namespace"],
                "name": name,
                "uid": meta(about, "uid"),
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": shorten(&self.message, 1024),
            "source": {"component": format!("{}-reconciler", kind.to_lowercase())},
            "reportingComponent": operator,
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        })
    }
}
