//! Fields and names as Kubernetes writes them.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

/// Whether users' text can stand as a name in a URL, or as a value in a selector, without changing its meaning.
/// Nothing that the runtime reads can have any other name.
pub(crate) fn is_plain(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

/// A text field of an object's metadata, or `""`.
pub(crate) fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// A resource version as a number, or 0. Versions of one kind are ordered.
pub(crate) fn version_number(version: &str) -> u64 {
    version.parse().unwrap_or(0)
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}

/// The time as Kubernetes writes it.
pub(crate) fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_that_would_redirect_a_request_is_not_plain() {
        for text in ["", "..", "../secrets/a", "a?watch=1", "a#b", "a%2Fb", "a b", "a,b=c", "é"] {
            assert!(!super::is_plain(text), "{text}");
        }
        assert!(super::is_plain("system:web-1.example_A"));
    }
}
