//! Swift's ring files, in a form that two runs can compare.

use std::io::Read;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

/// The magic number and the version of the format.
const PREAMBLE: usize = 6;

/// Replaces each ring in a ConfigMap with all that it holds. The packed bytes differ with the namespace's name.
pub fn unpack_all(object: &mut Value) -> Result<()> {
    let Some(files) = object.get_mut("binaryData").and_then(Value::as_object_mut) else { return Ok(()) };
    for (name, file) in files.iter_mut().filter(|(name, _)| name.ends_with(".ring.gz")) {
        *file = unpack(file.as_str().unwrap_or_default()).with_context(|| format!("{name} is broken"))?;
    }
    Ok(())
}

fn unpack(base64: &str) -> Result<Value> {
    let mut plain = Vec::new();
    GzDecoder::new(BASE64_STANDARD.decode(base64)?.as_slice()).read_to_end(&mut plain)?;
    let (preamble, rest) = plain.split_first_chunk::<PREAMBLE>().context("it has no preamble")?;
    let (length, rest) = rest.split_first_chunk().context("it has no header")?;
    let (header, table) =
        rest.split_at_checked(u32::from_be_bytes(*length) as usize).context("it is cut short")?;
    let header: Value = serde_json::from_slice(header)?;
    Ok(json!({"preamble": format!("{preamble:?}"), "header": header, "table": format!("{table:?}")}))
}
