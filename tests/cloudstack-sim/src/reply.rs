//! What goes back over the wire.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::error::Result;
use crate::params::Params;

pub(crate) enum Reply {
    Send { status: u16, content_type: &'static str, body: String },
    CloseConnection,
    Never,
}

impl Reply {
    /// Wraps a command's outcome in its envelope, as JSON if that was asked for and as XML otherwise.
    pub fn of(params: &Params, outcome: Result<Value>) -> Self {
        let (status, mut content) = outcome.map_or_else(|error| (error.code, error.body()), |ok| (200, ok));
        omit_nulls(&mut content);
        let name = match params.command() {
            "" => "errorresponse".to_owned(),
            command => format!("{}response", command.to_lowercase()),
        };
        if params.raw("response").is_some_and(|format| format.eq_ignore_ascii_case("json")) {
            let body = json!({ name: content }).to_string();
            return Self::Send { status, content_type: "application/json;charset=utf-8", body };
        }
        let body = format!(r#"<?xml version="1.0" encoding="UTF-8"?>{}"#, xml(&name, &content));
        Self::Send { status, content_type: "text/xml;charset=utf-8", body }
    }

    pub fn html(status: u16, title: &str) -> Self {
        let body =
            format!("<html>\n<head><title>{title}</title></head>\n<body><h1>{title}</h1></body>\n</html>\n");
        Self::Send { status, content_type: "text/html", body }
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Send { status, .. } => Some(*status),
            Self::CloseConnection | Self::Never => None,
        }
    }
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace('Z', "+0000")
}

fn omit_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(omit_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(omit_nulls),
        _ => {}
    }
}

fn xml(name: &str, value: &Value) -> String {
    let content = match value {
        Value::Array(items) => return items.iter().map(|item| xml(name, item)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| xml(name, field)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        other => other.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}
