//! From an AdmissionReview to its answer.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};

use super::admission::{Admission, Request, Webhook};
use crate::kubernetes::ApiServer;
use crate::mode::Mode;
use crate::outcome::describe;
use crate::settings::Settings;

/// `None` if the body is not a review.
pub(super) async fn answer(
    webhook: &dyn Webhook,
    server: &ApiServer,
    settings: &Settings,
    body: &[u8],
) -> Option<String> {
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body).ok()?;
    let fields: AdmissionRequest<DynamicObject> = review.try_into().ok()?;
    let allowed = AdmissionResponse::from(&fields);
    let request = Request::new(fields, server.clone());
    let is_ours = settings.namespace.as_deref().is_none_or(|ours| ours == request.namespace());
    let verdict = if is_ours {
        let verdict = AssertUnwindSafe(webhook.admit(&request)).catch_unwind().await;
        verdict.unwrap_or_else(|_| Err(anyhow!("{} met a bug; see its log", server.manager)))
    } else {
        Ok(Admission::default())
    };
    serde_json::to_string(&response(allowed, within(settings.mode, verdict)).into_review()).ok()
}

/// Turns what the mode forbids into a warning.
fn within(mode: Mode, verdict: Result<Admission>) -> Result<Admission> {
    let mut notes = Vec::new();
    let withheld = match verdict {
        _ if mode == Mode::Reconcile => return verdict,
        Ok(admission) if admission.patch.is_empty() => return Ok(admission),
        Ok(admission) => {
            notes = admission.notes;
            "changed this object".to_owned()
        }
        Err(error) => format!("denied this request: {}", describe(&error)),
    };
    let warning = format!("The operator's mode is {mode:?}, or it would have {withheld}");
    Ok(Admission { warnings: [warning].into_iter().chain(notes).collect(), ..Admission::default() })
}

fn response(allowed: AdmissionResponse, verdict: Result<Admission>) -> AdmissionResponse {
    let admit = |Admission { patch, warnings, .. }: Admission| {
        let mut response = allowed.clone();
        response.warnings = Some(warnings);
        if patch.is_empty() {
            return Ok(response);
        }
        anyhow::Ok(response.with_patch(serde_json::from_value(patch.into())?)?)
    };
    verdict.and_then(admit).unwrap_or_else(|error| {
        let mut denied = allowed.deny(describe(&error));
        denied.result.code = 403;
        denied
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn change() -> Result<Admission> {
        let mut admission = Admission::default();
        admission.add("/spec/a", json!(1));
        Ok(admission)
    }

    fn answer(mode: Mode, verdict: Result<Admission>) -> AdmissionResponse {
        let mut allowed = AdmissionResponse::invalid("");
        allowed.allowed = true;
        response(allowed, within(mode, verdict))
    }

    #[test]
    fn a_patch_holds_only_what_was_added() {
        let patch = answer(Mode::Reconcile, change()).patch.unwrap();
        let expected = json!([{"op": "add", "path": "/spec/a", "value": 1}]);
        assert_eq!(serde_json::from_slice::<Value>(&patch).unwrap(), expected);
    }

    #[test]
    fn other_modes_neither_change_nor_deny() {
        for mode in [Mode::DryRun, Mode::Disable] {
            for (verdict, said) in [(change(), "changed"), (Err(anyhow!("no Secret")), "no Secret")] {
                let response = answer(mode, verdict);
                assert!(response.allowed && response.patch.is_none(), "{response:?}");
                assert!(response.warnings.unwrap()[0].contains(said));
            }
        }
    }
}
