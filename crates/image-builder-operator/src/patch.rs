//! JSON patches, for edits that a merge patch cannot express.

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

pub const FIELD_MANAGER: &str = env!("CARGO_PKG_NAME");

pub fn params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..Default::default() }
}

/// Sets each value at its JSON pointer. The server refuses the patch if `object` has changed since it was read.
pub fn guarded(object: &impl kube::Resource, values: &[(String, Value)]) -> Result<Patch<()>> {
    let guard = ("/metadata/resourceVersion".to_owned(), json!(object.meta().resource_version));
    // `add` sets a field whether or not it exists, but in a list it would insert.
    let operation = |(path, value): &(String, Value)| {
        let is_item = path.ends_with(|c: char| c.is_ascii_digit());
        json!({"op": if is_item { "replace" } else { "add" }, "path": path, "value": value})
    };
    let operations = [&guard].into_iter().chain(values).map(operation).collect();
    Ok(Patch::Json(serde_json::from_value(Value::Array(operations))?))
}
