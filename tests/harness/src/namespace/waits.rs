//! Waiting for objects. A wait that times out shows what it last saw and the end of the operators' logs.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::Namespace;
use crate::{
    sandbox::{lock, log_tail},
    status::{check_kstatus, current_condition},
    wait::Patience,
};

impl Namespace {
    /// Waits until an object exists and satisfies `predicate`, and returns it.
    pub async fn wait_for(
        &self,
        kind: &str,
        name: &str,
        description: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let mut patience = Patience::new(self.timeout);
        loop {
            match self.try_get(kind, name).await? {
                Some(object) if predicate(&object) => return Ok(object),
                _ if patience.pause().await => {}
                last => return Err(self.timed_out(&format!("{kind} {name}: {description}"), &show(last))),
            }
        }
    }

    /// Waits until an object exists, and returns it.
    pub async fn wait_exists(&self, kind: &str, name: &str) -> Result<Value> {
        self.wait_for(kind, name, "its creation", |_| true).await
    }

    /// Waits until an object does not exist.
    pub async fn wait_gone(&self, kind: &str, name: &str) -> Result<()> {
        let mut patience = Patience::new(self.timeout);
        while let Some(object) = self.try_get(kind, name).await? {
            if !patience.pause().await {
                return Err(self.timed_out(&format!("{kind} {name} to go"), &show(Some(object))));
            }
        }
        Ok(())
    }

    /// Waits for a condition about the object's current generation, and returns the object.
    ///
    /// An empty `reason` accepts any. A custom resource must then also pass [`check_kstatus`].
    pub async fn wait_condition(
        &self,
        kind: &str,
        name: &str,
        condition_type: &str,
        status: &str,
        reason: &str,
    ) -> Result<Value> {
        let holds = |object: &Value| {
            current_condition(object, condition_type)
                .is_some_and(|it| it["status"] == status && (reason.is_empty() || it["reason"] == reason))
        };
        let description = format!("{condition_type}={status} {reason}");
        let object = self.wait_for(kind, name, description.trim_end(), holds).await?;
        if !self.resource(kind).await?.is_built_in() {
            check_kstatus(&object)
                .with_context(|| format!("{kind} {name} breaks a kstatus rule: {:#}", object["status"]))?;
        }
        Ok(object)
    }

    /// Waits for `Ready=True` with any reason, as [`wait_condition`](Self::wait_condition) does.
    pub async fn wait_ready(&self, kind: &str, name: &str) -> Result<Value> {
        self.wait_condition(kind, name, "Ready", "True", "").await
    }

    /// Waits for an event of a reason about an object, and returns the event.
    pub async fn wait_event(&self, kind: &str, name: &str, reason: &str) -> Result<Value> {
        let mut patience = Patience::new(self.timeout);
        loop {
            let events = self.events(kind, name).await?;
            if let Some(event) = events.iter().rfind(|event| event["reason"] == reason) {
                return Ok(event.clone());
            }
            if !patience.pause().await {
                let seen: Vec<_> =
                    events.iter().map(|it| format!("{}: {}", it["reason"], it["message"])).collect();
                return Err(self.timed_out(&format!("the event {reason} on {kind} {name}"), &seen.join("\n")));
            }
        }
    }

    fn timed_out(&self, awaited: &str, seen: &str) -> anyhow::Error {
        let logs: String = lock(&self.logs).iter().map(|log| log_tail(log)).collect();
        anyhow!("timed out after {:?} waiting for {awaited}\n--- last seen ---\n{seen}\n{logs}", self.timeout)
    }
}

fn show(object: Option<Value>) -> String {
    let Some(mut object) = object else { return "no such object".to_owned() };
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    format!("{object:#}")
}
