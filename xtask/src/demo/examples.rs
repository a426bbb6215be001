//! The manifests in `deploy/examples`, fitted to this run of the demo.

use std::fs;

use anyhow::{Context, Result};
use harness::{Namespace, workspace};
use serde_json::{Value, json};

/// Carries the namespace's name on every example, so that an operator can be kept to them.
pub const LABEL: &str = "app.kubernetes.io/instance";

/// The objects in a file of `deploy/examples`.
pub fn load(file: &str, ns: &Namespace) -> Result<Vec<Value>> {
    let path = workspace::root().join("deploy/examples").join(file);
    let read = || workspace::parse_yaml(&fs::read_to_string(&path)?);
    let mut objects = read().with_context(|| format!("cannot read {}", path.display()))?;
    for object in &mut objects {
        move_references(object, ns.name());
        object["metadata"]["labels"][LABEL] = json!(ns.name());
    }
    Ok(objects)
}

/// The first object of a kind, to edit.
pub fn find<'a>(objects: &'a mut [Value], kind: &str) -> Result<&'a mut Value> {
    objects.iter_mut().find(|it| it["kind"] == kind).with_context(|| format!("the example has no {kind}"))
}

/// All examples land in one namespace, so their references to one another must follow.
fn move_references(value: &mut Value, namespace: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_references(item, namespace)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if matches!(name.as_str(), "namespace" | "storeNamespace") && field.is_string() {
                    *field = json!(namespace);
                }
                move_references(field, namespace);
            }
        }
        _ => {}
    }
}
