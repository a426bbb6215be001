//! CustomResourceDefinitions that hold what the runtime writes.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

/// The CRD of a kind, with a status subresource that has `conditions` and `observedGeneration`.
///
/// A new object's `observedGeneration` is -1, so that it does not pass for healthy before its first pass. As
/// in CRDs made by Go's tools, `spec` may be absent and an explicit `null` is the same as leaving a field out.
///
/// # Errors
///
/// The kind's schema cannot be expressed in a CRD.
pub fn crd<K: CustomResourceExt>() -> Result<CustomResourceDefinition> {
    let mut crd = serde_json::to_value(K::crd())?;
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["subresources"]["status"] = json!({});
        let root = &mut version["schema"]["openAPIV3Schema"];
        root["required"] = Value::Null;
        root["description"] = root["properties"]["spec"]["description"].clone();
        add_status(&mut root["properties"]["status"]);
        visit(root, &mut |schema| {
            schema.remove("nullable");
            schema.retain(|keyword, value| keyword != "required" || *value != json!([]));
            if let Some(Value::Array(values)) = schema.get_mut("enum") {
                values.retain(|value| !value.is_null());
            }
        });
    }
    Ok(serde_json::from_value(crd)?)
}

/// The schema of a Kubernetes type without its descriptions, for `#[schemars(schema_with = "...")]`.
///
/// With them, a CRD that embeds a PodSpec is too large for `kubectl apply`.
pub fn embedded_schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::json_schema(generator).to_value();
    visit(&mut schema, &mut |schema| {
        schema.remove("description");
        // k8s-openapi requires the name of a local reference, which Kubernetes itself lets users leave out.
        let name = schema.get("properties").and_then(|fields| fields["name"]["description"].as_str());
        if name.is_some_and(|description| description.contains("allowed to be empty"))
            && let Some(Value::Array(required)) = schema.get_mut("required")
        {
            required.retain(|field| field != "name");
        }
    });
    Schema::try_from(schema).unwrap_or_default()
}

fn add_status(status: &mut Value) {
    let text = |description: &str| json!({"type": "string", "description": description});
    let generation =
        |description: &str| json!({"type": "integer", "format": "int64", "description": description});
    status["type"] = "object".into();
    status["description"] = "What the operator last observed.".into();
    status["default"] = json!({"observedGeneration": -1});
    status["properties"]["observedGeneration"] = generation("The generation that this status describes.");
    status["properties"]["conditions"] = json!({
        "type": "array",
        "description": "Ready is always present. Reconciling and Stalled are present only while they are true.",
        "items": {
            "type": "object",
            "required": ["lastTransitionTime", "status", "type"],
            "properties": {
                "type": text("The aspect that this condition describes."),
                "status": text("True, False or Unknown."),
                "reason": text("The cause, as one CamelCase word."),
                "message": text("The cause and its cure, for people."),
                "observedGeneration": generation("The generation that this condition describes."),
                "lastTransitionTime":
                    {"type": "string", "format": "date-time", "description": "When the status last changed."},
            },
        },
    });
}

/// Calls `edit` on a schema and on every schema inside it.
fn visit(schema: &mut Value, edit: &mut impl FnMut(&mut serde_json::Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else { return };
    edit(schema);
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| visit(field, edit)),
            ("allOf" | "anyOf" | "oneOf", Value::Array(cases)) => {
                cases.iter_mut().for_each(|case| visit(case, edit))
            }
            ("items" | "additionalProperties", inner) => visit(inner, edit),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PodSpec;
    use serde::{Deserialize, Serialize};

    use super::*;

    /// A thing.
    #[derive(kube::CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
    #[kube(group = "example.com", version = "v1", kind = "Thing")]
    struct ThingSpec {
        /// The pod.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(schema_with = "embedded_schema::<PodSpec>")]
        pod: Option<PodSpec>,
        nullable: Option<String>,
    }

    #[test]
    fn a_crd_is_small_and_has_the_runtimes_status() {
        let crd = serde_json::to_value(crd::<Thing>().unwrap()).unwrap();
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let spec = &root["properties"]["spec"]["properties"];
        assert_eq!(root["required"], Value::Null);
        assert_eq!(root["properties"]["status"]["default"], json!({"observedGeneration": -1}));
        assert_eq!(spec["nullable"], json!({"type": "string"}));
        assert_eq!(spec["pod"]["description"], "The pod.");
        assert_eq!(spec["pod"]["properties"]["hostname"], json!({"type": "string"}));
        assert!(crd.to_string().len() < 100_000);
    }
}
