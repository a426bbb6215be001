//! The fields of a CRD's schema, as a flat list.

use serde_json::{Map, Value};

/// The Kubernetes types that our kinds embed without descriptions, each with its first fields in alphabetical order.
const KUBERNETES_TYPES: [(&str, &[&str]); 11] = [
    ("Affinity", &["nodeAffinity", "podAffinity", "podAntiAffinity"]),
    ("EnvVar", &["name", "value", "valueFrom"]),
    ("LabelSelector", &["matchExpressions", "matchLabels"]),
    ("LocalObjectReference", &["name"]),
    ("ObjectReference", &["apiVersion", "fieldPath", "kind"]),
    ("PodSpec", &["activeDeadlineSeconds", "affinity", "automountServiceAccountToken"]),
    ("ResourceRequirements", &["claims", "limits", "requests"]),
    ("SecurityContext", &["allowPrivilegeEscalation", "appArmorProfile", "capabilities"]),
    ("ServiceSpec", &["allocateLoadBalancerNodePorts", "clusterIP", "clusterIPs"]),
    ("SessionAffinityConfig", &["clientIP"]),
    ("Toleration", &["effect", "key", "operator"]),
];

/// One field, at any depth.
pub struct Field<'a> {
    /// Such as `spec.disk[].size`. A `*` stands for any key of a map.
    pub path: String,
    /// Such as `list of string`, in Markdown.
    pub type_name: String,
    pub is_required: bool,
    pub schema: &'a Value,
}

/// The fields below `path`, each before its own fields.
///
/// An object that is a Kubernetes type, or to which `name_of` gives a name, is one field of that type.
pub fn list<'a>(
    path: &str,
    schema: &'a Value,
    name_of: &impl Fn(&Value) -> Option<String>,
) -> Vec<Field<'a>> {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut fields = Vec::new();
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let element = Element::of(schema);
        let folded = kubernetes_type(element.schema).or_else(|| name_of(element.schema));
        let inner = match folded {
            Some(_) => Vec::new(),
            None => list(&format!("{path}{}", element.path_suffix), element.schema, name_of),
        };
        let element_type = folded.unwrap_or_else(|| plain_type(element.schema).to_owned());
        fields.push(Field {
            path,
            type_name: format!("{}{element_type}", element.type_prefix),
            is_required: required.iter().any(|required| required == name),
            schema,
        });
        fields.extend(inner);
    }
    fields
}

/// What a list or a map holds, at whatever depth. For any other schema, that schema itself.
struct Element<'a> {
    schema: &'a Value,
    path_suffix: String,
    type_prefix: String,
}

impl<'a> Element<'a> {
    fn of(schema: &'a Value) -> Self {
        let around = |inner: &'a Value, suffix: &str, prefix: &str| {
            let inner = Self::of(inner);
            Self {
                schema: inner.schema,
                path_suffix: format!("{suffix}{}", inner.path_suffix),
                type_prefix: format!("{prefix}{}", inner.type_prefix),
            }
        };
        if schema["items"].is_object() {
            around(&schema["items"], "[]", "list of ")
        } else if schema["additionalProperties"].is_object() {
            around(&schema["additionalProperties"], ".*", "map of ")
        } else {
            Self { schema, path_suffix: String::new(), type_prefix: String::new() }
        }
    }
}

fn kubernetes_type(schema: &Value) -> Option<String> {
    let properties: &Map<_, _> = schema["properties"].as_object()?;
    if properties.values().any(|field| field.get("description").is_some()) {
        return None;
    }
    let first: Vec<_> = properties.keys().map(String::as_str).take(3).collect();
    let (name, _) = KUBERNETES_TYPES.iter().find(|(_, fields)| *fields == first)?;
    Some(format!("Kubernetes {name}"))
}

fn plain_type(schema: &Value) -> &str {
    if schema["x-kubernetes-int-or-string"] == true {
        "integer or string"
    } else if schema["format"] == "date-time" {
        "time"
    } else {
        schema["type"].as_str().unwrap_or("any")
    }
}
