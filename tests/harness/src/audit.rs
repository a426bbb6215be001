//! The API server's own record of who wrote what.

use std::{fmt, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// Records every write by a ServiceAccount, once, at an audit level.
pub(crate) fn policy(level: &str) -> String {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let rule = json!({"level": level, "userGroups": ["system:serviceaccounts"], "verbs": verbs});
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]})
        .to_string()
}

/// A write request that reached the API server, whether or not it succeeded or changed anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// `create`, `update`, `patch` (which includes server-side apply), `delete` or `deletecollection`.
    pub verb: String,
    /// The plural in lower case, such as `deployments`.
    pub resource: String,
    /// Such as `status`. It is empty for the object itself.
    pub subresource: String,
    /// It is empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u64,
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, subresource, name, code, .. } = self;
        let slash = if subresource.is_empty() { "" } else { "/" };
        write!(f, "{verb} {resource}{slash}{subresource} {name} ({code})")
    }
}

/// The writes of one user, oldest first. A dry run on the server is none.
pub(crate) fn writes(log: &Path, user: &str) -> Result<Vec<Write>> {
    let text = std::fs::read(log).context("cannot read the audit log")?;
    let mut writes = Vec::new();
    // A line without its end is still being written.
    for line in String::from_utf8_lossy(&text).split_inclusive('\n') {
        if line.ends_with('\n') && line.contains(user) {
            let event: Value = serde_json::from_str(line).context("the audit log has a broken line")?;
            let is_rehearsal = event["requestURI"].as_str().is_some_and(|uri| uri.contains("dryRun=All"));
            if event["user"]["username"] == user && !is_rehearsal {
                writes.push(parse(&event));
            }
        }
    }
    Ok(writes)
}

fn parse(event: &Value) -> Write {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    Write {
        verb: text(&event["verb"]),
        resource: text(&object["resource"]),
        subresource: text(&object["subresource"]),
        namespace: text(&object["namespace"]),
        name: text(&object["name"]),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    }
}
