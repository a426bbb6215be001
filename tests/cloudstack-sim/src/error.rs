//! The failures of a command, with the two codes that the server gives each.

use serde_json::{Value, json};

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    /// Also the HTTP status, unless the failure is a job's.
    pub code: u16,
    /// The `cserrorcode`, which names the Java exception class.
    class: Option<u16>,
    pub text: String,
}

impl ApiError {
    pub fn new(code: u16, text: impl Into<String>) -> Self {
        Self { code, class: Some(9999), text: text.into() }
    }

    /// A refusal by the servlet, before any command runs.
    pub fn refused(code: u16, text: impl Into<String>) -> Self {
        Self { class: None, ..Self::new(code, text) }
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self { class: Some(4350), ..Self::new(431, text) }
    }

    pub fn denied(text: impl Into<String>) -> Self {
        Self { class: Some(4365), ..Self::new(531, text) }
    }

    pub fn internal(text: impl Into<String>) -> Self {
        Self::new(530, text)
    }

    /// What the CKS commands do to any failure of their own: the text stays and the code becomes 530.
    pub fn rewrapped(self) -> Self {
        Self::internal(self.text)
    }

    pub fn body(&self) -> Value {
        json!({"uuidList": [], "errorcode": self.code, "cserrorcode": self.class, "errortext": self.text})
    }
}
