//! The ways in which PVE refuses a request.

use std::collections::BTreeMap;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub status: u16,
    pub message: String,
    /// What is wrong with each parameter.
    pub fields: BTreeMap<String, String>,
    pub body: Body,
    /// Whether PVE would block on a file lock before it gave this answer.
    pub waits: bool,
}

/// Only errors raised by an endpoint pass through the JSON formatter.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    Json,
    Text,
    Empty,
}

impl Error {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), fields: BTreeMap::new(), body: Body::Json, waits: false }
    }

    /// What Perl's `die` becomes, which is nearly every failure.
    pub fn failed(message: impl AsRef<str>) -> Self {
        Self::new(500, format!("{}\n", message.as_ref()))
    }

    pub fn parameters(fields: BTreeMap<String, String>) -> Self {
        Self { fields, ..Self::new(400, "Parameter verification failed.\n") }
    }

    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self::parameters([(name.to_owned(), problem.into())].into())
    }

    pub fn forbidden(what: &str) -> Self {
        Self::new(403, format!("Permission check failed ({what})\n"))
    }

    pub fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    /// A task's error that says only `headline`, and leaves this one to the log.
    pub fn behind(self, headline: &str) -> Self {
        Self::failed(format!("{headline}\n{}", self.summary()))
    }

    /// The headline, and what is wrong with each parameter.
    pub fn summary(&self) -> String {
        let fields = self.fields.iter().map(|(name, problem)| format!(" {name}: {}", problem.trim_end()));
        std::iter::once(self.headline().to_owned()).chain(fields).collect()
    }

    /// The first line, which is all that fits in a reason phrase or a task's exit status.
    pub fn headline(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }
}

/// Fails the request with a 500 and this message if the condition holds.
macro_rules! fail_if {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
            return Err($crate::error::Error::failed(format!($($message)+)));
        }
    };
}
pub(crate) use fail_if;
