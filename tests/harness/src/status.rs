//! Reading and checking an object's conditions.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The object's condition of a type, such as `Ready`.
pub fn condition<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    conditions(object).iter().find(|condition| condition["type"] == condition_type)
}

/// Checks the rules that let kstatus, and so Flux and Helm, read an object's health.
///
/// `Ready` is present and no type appears twice. `Reconciling` and `Stalled` are absent rather than false,
/// never coexist, and rule out `Ready=True`.
pub fn check_kstatus(object: &Value) -> Result<()> {
    let all = conditions(object);
    for (index, one) in all.iter().enumerate() {
        ensure!(
            all[..index].iter().all(|other| other["type"] != one["type"]),
            "{} appears twice",
            one["type"]
        );
    }
    let ready = condition(object, "Ready").context("there is no Ready condition")?;
    let abnormal: Vec<_> = ["Reconciling", "Stalled"].iter().filter_map(|it| condition(object, it)).collect();
    ensure!(abnormal.len() < 2, "Reconciling and Stalled coexist");
    for one in abnormal {
        ensure!(one["status"] == "True", "{} must be absent unless it is True", one["type"]);
        ensure!(ready["status"] != "True", "Ready is True beside {}", one["type"]);
    }
    Ok(())
}

/// The condition of a type, unless it speaks of an earlier spec. Some built-in kinds never say which.
pub fn current_condition<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    let found = condition(object, condition_type)?;
    match found.get("observedGeneration").or(object["status"].get("observedGeneration")) {
        Some(observed) if *observed != object["metadata"]["generation"] => None,
        _ => Some(found),
    }
}

fn conditions(object: &Value) -> &[Value] {
    crate::api::items(&object["status"]["conditions"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_kstatus_rules_are_enforced() {
        let cases: [(&[(&str, &str)], &str); 8] = [
            (&[("Ready", "True")], ""),
            (&[("Stalled", "True"), ("Ready", "False")], ""),
            (&[("Reconciling", "True"), ("Ready", "Unknown")], ""),
            (&[("Stalled", "True")], "no Ready"),
            (&[("Ready", "True"), ("Ready", "False")], "twice"),
            (&[("Ready", "False"), ("Stalled", "True"), ("Reconciling", "True")], "coexist"),
            (&[("Ready", "False"), ("Stalled", "False")], "must be absent"),
            (&[("Ready", "True"), ("Reconciling", "True")], "Ready is True beside"),
        ];
        for (pairs, expected) in cases {
            let list: Vec<_> =
                pairs.iter().map(|(name, status)| json!({"type": name, "status": status})).collect();
            match check_kstatus(&json!({"status": {"conditions": list}})) {
                Ok(()) => assert_eq!(expected, "", "{pairs:?}"),
                Err(error) => {
                    assert!(!expected.is_empty() && error.to_string().contains(expected), "{error}")
                }
            }
        }
    }

    #[test]
    fn a_condition_about_an_earlier_spec_is_not_current() {
        let cases = [
            (json!({"conditions": [{"type": "Ready", "observedGeneration": 2}]}), true),
            (
                json!({"conditions": [{"type": "Ready", "observedGeneration": 1}], "observedGeneration": 2}),
                false,
            ),
            (json!({"conditions": [{"type": "Ready"}], "observedGeneration": 2}), true),
            (json!({"conditions": [{"type": "Ready"}], "observedGeneration": 1}), false),
            (json!({"conditions": [{"type": "Ready"}]}), true),
        ];
        for (status, current) in cases {
            let object = json!({"metadata": {"generation": 2}, "status": status});
            assert_eq!(current_condition(&object, "Ready").is_some(), current, "{object}");
        }
    }
}
