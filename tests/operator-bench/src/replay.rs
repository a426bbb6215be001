//! The API server's own limit: an operator's writes, sent again by a client that reads and decides nothing.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use harness::Cluster;
use serde_json::Value;

/// As many requests at once as our operators make by default.
const LANES: u64 = 8;
/// These belong to the cluster in which the write was recorded.
const PRECONDITIONS: [&str; 2] = ["uid", "resourceVersion"];

#[derive(Debug, PartialEq)]
struct Request {
    method: &'static str,
    path: String,
    content_type: &'static str,
    body: Value,
}

/// Sends the writes that succeeded, those to each object in their order, and returns how long that took.
pub async fn replay(cluster: &Cluster, writes: &[Value]) -> Result<Duration> {
    let mut lanes: Vec<Vec<Request>> = (0..LANES).map(|_| Vec::new()).collect();
    for write in
        writes.iter().filter(|it| it["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300))
    {
        let object = ["namespace", "name"].map(|field| write["objectRef"][field].as_str());
        let lane = BuildHasherDefault::<DefaultHasher>::default().hash_one(object) % LANES;
        lanes[lane as usize].push(request(write).with_context(|| format!("cannot replay {write}"))?);
    }
    let started = Instant::now();
    let send_all = async |lane: &Vec<Request>| {
        for Request { method, path, content_type, body } in lane {
            let sent = cluster.send(method, path, content_type, body).await;
            sent.with_context(|| format!("replaying {method} {path}"))?;
        }
        anyhow::Ok(())
    };
    try_join_all(lanes.iter().map(send_all)).await?;
    Ok(started.elapsed())
}

/// The audit log lacks the content type, which the body's shape gives away.
fn request(write: &Value) -> Option<Request> {
    let mut body = write["requestObject"].clone();
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        metadata.retain(|field, _| !PRECONDITIONS.contains(&field.as_str()));
    }
    if let Value::Array(steps) = &mut body {
        let paths = PRECONDITIONS.map(|field| format!("/metadata/{field}"));
        steps.retain(|step| step["op"] != "test" && !paths.iter().any(|path| step["path"] == **path));
    }
    let (method, content_type) = match write["verb"].as_str()? {
        "create" => ("POST", "application/json"),
        "patch" if body.is_array() => ("PATCH", "application/json-patch+json"),
        "patch" if body["kind"].is_string() => ("PATCH", "application/apply-patch+yaml"),
        "patch" => ("PATCH", "application/merge-patch+json"),
        _ => return None,
    };
    Some(Request { method, path: write["requestURI"].as_str()?.to_owned(), content_type, body })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_keeps_its_sort_and_loses_its_preconditions() {
        let add = json!({"op": "add", "path": "/metadata/finalizers", "value": ["f"]});
        let test = json!({"op": "test", "path": "/metadata/uid", "value": "1"});
        for (verb, sent, content_type, replayed) in [
            ("create", json!({"kind": "Job"}), "json", json!({"kind": "Job"})),
            ("patch", json!([test, add]), "json-patch+json", json!([add])),
            ("patch", json!({"metadata": {"uid": "1"}}), "merge-patch+json", json!({"metadata": {}})),
            (
                "patch",
                json!({"kind": "Job", "metadata": {"name": "a", "resourceVersion": "1"}}),
                "apply-patch+yaml",
                json!({"kind": "Job", "metadata": {"name": "a"}}),
            ),
        ] {
            let request = request(&json!({"verb": verb, "requestURI": "/a", "requestObject": sent})).unwrap();
            assert_eq!(request.content_type, format!("application/{content_type}"));
            assert_eq!(request.body, replayed);
        }
        assert_eq!(request(&json!({"verb": "delete", "requestURI": "/a"})), None);
    }
}
