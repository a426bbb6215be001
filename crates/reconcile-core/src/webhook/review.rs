//! From an AdmissionReview to its answer.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use serde_json::{Value, json};

use super::{Admission, Request, Webhook};
use crate::Mode;
use crate::controller::Settings;
use crate::kubernetes::Server;
use crate::outcome::describe;

/// `None` if the body is not a review.
pub(super) async fn answer(
    webhook: &dyn Webhook,
    server: &Server,
    settings: &Settings,
    body: &[u8],
) -> Option<Value> {
    let fields = serde_json::from_slice::<Value>(body).ok()?.get_mut("request")?.take();
    let uid = fields["uid"].as_str()?.to_owned();
    let request = Request { fields, server: server.clone() };
    let is_ours = settings.namespace.as_deref().is_none_or(|ours| ours == request.namespace());
    let verdict = if is_ours {
        let verdict = AssertUnwindSafe(webhook.admit(&request)).catch_unwind().await;
        verdict.unwrap_or_else(|_| Err(anyhow!("{} met a bug; see its log", server.manager)))
    } else {
        Ok(Admission::default())
    };
    let mut response = response(within(settings.mode, verdict));
    response["uid"] = uid.into();
    Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

/// Turns what the mode forbids into a warning.
fn within(mode: Mode, verdict: Result<Admission>) -> Result<Admission> {
    let withheld = match verdict {
        _ if mode == Mode::Reconcile => return verdict,
        Ok(admission) if admission.patch.is_empty() => return Ok(admission),
        Ok(_) => "changed this object".to_owned(),
        Err(error) => format!("denied this request: {}", describe(&error)),
    };
    let warning = format!("The operator's mode is {mode:?}, or it would have {withheld}");
    Ok(Admission { patch: Vec::new(), warnings: vec![warning] })
}

fn response(verdict: Result<Admission>) -> Value {
    match verdict {
        Ok(Admission { patch, warnings }) if patch.is_empty() => {
            json!({"allowed": true, "warnings": warnings})
        }
        Ok(Admission { patch, warnings }) => {
            let patch = BASE64_STANDARD.encode(Value::from(patch).to_string());
            json!({"allowed": true, "warnings": warnings, "patchType": "JSONPatch", "patch": patch})
        }
        Err(error) => json!({"allowed": false, "status": {"code": 403, "message": describe(&error)}}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change() -> Result<Admission> {
        let mut admission = Admission::default();
        admission.add("/spec/a", json!(1));
        Ok(admission)
    }

    #[test]
    fn a_patch_holds_only_what_was_added() {
        let response = response(within(Mode::Reconcile, change()));
        let patch = BASE64_STANDARD.decode(response["patch"].as_str().unwrap()).unwrap();
        let expected = json!([{"op": "add", "path": "/spec/a", "value": 1}]);
        assert_eq!(serde_json::from_slice::<Value>(&patch).unwrap(), expected);
    }

    #[test]
    fn other_modes_neither_change_nor_deny() {
        for mode in [Mode::DryRun, Mode::Disable] {
            for (verdict, said) in [(change(), "changed"), (Err(anyhow!("no Secret")), "no Secret")] {
                let response = response(within(mode, verdict));
                assert!(response["allowed"] == true && response["patch"].is_null(), "{response}");
                assert!(response["warnings"][0].as_str().unwrap().contains(said), "{response}");
            }
        }
    }
}
