//! How a call can fail. No text here holds a key, a signature or the URL.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no HTTP client can be made: {0}")]
    Setup(String),
    /// The command may have run all the same, or may yet run.
    #[error("{command} got no reply: {cause}")]
    NoReply { command: &'static str, cause: String },
    /// Something other than CloudStack answered, so the command may have run, or may yet run. The body is
    /// left out, since a proxy's error page can quote the request.
    #[error("{command} got HTTP {status} with a body that is not CloudStack's; check api-url and any proxy")]
    Garbled { command: &'static str, status: u16 },
    #[error("CloudStack refused {command} with {code}: {text}")]
    Refused { command: &'static str, code: u16, text: String },
    #[error("CKS cannot be used: {0}")]
    CksUnavailable(String),
    /// The domain, account or project to act for cannot be pinned down.
    #[error("{0}")]
    Tenant(String),
    /// Something that a spec names is missing or ambiguous.
    #[error("{0}")]
    NotFound(String),
    #[error("CloudStack has no VM {0}; it may have been expunged")]
    UnknownVm(String),
}

impl Error {
    /// The CKS commands report most failures as 530, so only the text tells them apart.
    pub(super) fn refusal(command: &'static str, code: u16, text: String) -> Self {
        if text.contains("Kubernetes Service plugin is disabled") {
            return Self::plugin_disabled();
        }
        Self::Refused { command, code, text }
    }

    pub(super) fn plugin_disabled() -> Self {
        Self::CksUnavailable("the setting cloud.kubernetes.service.enabled is off".to_owned())
    }

    /// Whether the server is known to be finished with the command.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::NoReply { .. } | Self::Garbled { .. })
    }

    /// Whether the server never knew a UUID that it was given.
    pub(super) fn is_unknown(&self, id: &str) -> bool {
        self.says("entity does not exist") && self.says(id)
    }

    pub(super) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { text, .. } if text.contains(words))
    }
}
