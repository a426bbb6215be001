//! Uploads, as `pveproxy` reads them: by patterns that accept one order and one spelling.

use regex::bytes::Regex;

use crate::error::{Error, Result, fail_if};
use crate::params::Values;

/// The only fields that may precede the file, in the order in which they must come.
const FIELDS: [&str; 3] = ["content", "checksum-algorithm", "checksum"];

/// Returns the fields, with `filename` among them, and the file.
pub fn parse(content_type: &str, body: &[u8]) -> Result<(Values, Vec<u8>)> {
    let boundary = content_type.split([';', ',']).find_map(|item| item.trim().strip_prefix("boundary="));
    let boundary = boundary.filter(|_| content_type.starts_with("multipart/form-data"));
    let refusal = || Error::failed(format!("upload 'Content-Type '{content_type}' not implemented"));
    let boundary = regex::escape(boundary.ok_or_else(refusal)?);
    let compile = |pattern: String| Regex::new(&format!("(?s-u){pattern}")).map_err(|_| failure());
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let part = format!(r"^--{boundary}\r?\nContent-Disposition: form-data; name=");

    let start = compile(format!(r"--{boundary}\r?\n"))?.find(body).ok_or_else(failure)?.start();
    let mut rest = &body[start..];
    let mut fields = Values::new();
    for name in FIELDS {
        let field = compile(format!(r#"{part}"{name}".*?\r?\n\r?\n(.*?)--{boundary}\r?\n"#))?;
        if let Some(value) = field.captures(rest).and_then(|found| found.get(1)) {
            fields.insert(name.to_owned(), text(value.as_bytes()));
            rest = &rest[value.end()..];
        }
    }
    let head = compile(format!(r#"{part}"([^"]*)"; filename="([^"]+)".*?\r?\n\r?\n"#))?;
    let head = head.captures(rest).ok_or_else(failure)?;
    let name = text(&head[1]);
    fail_if!(name != "filename", "wrong field name '{name}' for file upload, expected 'filename'");
    fields.insert(name, text(&head[2]));
    let rest = &rest[head[0].len()..];
    // Fields that follow the file become part of it.
    let end = compile(format!(r"(\r?\n)?--{boundary}--"))?.find(rest).ok_or_else(failure)?.start();
    Ok((fields, rest[..end].to_vec()))
}

fn failure() -> Error {
    Error::failed("upload failed")
}
