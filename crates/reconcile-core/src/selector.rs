//! Label selectors that users write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;

use crate::Outcome;

/// Reads the selector in the spec's `field` as strictly as Kubernetes does.
///
/// # Errors
///
/// `InvalidSpec`. kube alone would let `NotIn` without values pass, and select everything.
pub fn selector(field: &str, labels: &LabelSelector) -> Result<Selector, Outcome> {
    let values_fit = labels.match_expressions.iter().flatten().all(|expression| {
        expression.operator.ends_with("In") == expression.values.as_ref().is_some_and(|all| !all.is_empty())
    });
    Selector::try_from(labels.clone()).ok().filter(|_| values_fit).ok_or_else(|| {
        let cure = "must use In or NotIn with values, or Exists or DoesNotExist without";
        Outcome::stalled("InvalidSpec", format!("{field}.matchExpressions {cure}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn each_operator_needs_values_or_forbids_them() {
        for operator in ["In", "NotIn", "Exists", "DoesNotExist", "Within"] {
            for (values, fitting) in [
                (json!(null), ["Exists", "DoesNotExist"]),
                (json!([]), ["Exists", "DoesNotExist"]),
                (json!(["a"]), ["In", "NotIn"]),
            ] {
                let labels =
                    json!({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]});
                let result = super::selector("spec.of", &serde_json::from_value(labels).unwrap());
                assert_eq!(result.is_ok(), fitting.contains(&operator), "{operator} {values}");
            }
        }
    }
}
