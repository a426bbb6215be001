//! What went wrong with a call.

use serde_json::Value;

use super::Endpoint;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A write may have taken effect all the same.
    #[error("{0}")]
    NoReply(String),
    #[error("{0}")]
    Unexpected(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("Proxmox answered {status}: {text}")]
    Refused { status: u16, text: String },
}

impl Error {
    pub(super) fn no_reply(endpoint: &Endpoint, cause: &impl std::fmt::Display) -> Self {
        let cause = cause.to_string();
        let cure =
            if cause.contains("certificate") { "; give the connection the CA that signed it" } else { "" };
        Self::NoReply(format!("no reply from {endpoint}: {cause}{cure}"))
    }

    pub(super) fn unexpected(endpoint: &Endpoint, what: &str) -> Self {
        Self::Unexpected(format!("{endpoint} did not answer as the Proxmox API does, but with {what}"))
    }

    /// Before 8.4 the text is only in the reason phrase, and a proxy sends neither that nor JSON.
    pub(super) fn refused(status: u16, reason: Option<&str>, body: &[u8], excerpt: &str) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let mut text = json["message"].as_str().or(reason).unwrap_or(excerpt).trim().to_owned();
        for (parameter, problem) in json["errors"].as_object().into_iter().flatten() {
            text = format!("{text} {parameter}: {}", problem.as_str().unwrap_or_default().trim());
        }
        match status {
            401 => Self::Unauthorized(format!(
                "Proxmox refused the credentials ({text}); correct the connection's"
            )),
            _ => Self::Refused { status, text },
        }
    }

    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Unauthorized(_))
    }

    /// The node that answered could not reach the node that the call was for.
    pub fn is_node_unreachable(&self) -> bool {
        matches!(self, Self::Refused { status: 595..=599, .. })
    }

    /// It could not even connect. The other statuses of an unreachable node also come from one that is only slow.
    pub fn is_node_down(&self) -> bool {
        self.has_status(595)
    }

    /// Proxmox itself turned the call down. Any other error leaves open whether it was carried out.
    pub fn had_no_effect(&self) -> bool {
        matches!(self, Self::Unauthorized(_) | Self::Refused { status: 400..=501, .. })
    }

    /// The guest is not on that node. It may well be on another.
    pub fn is_not_on_node(&self) -> bool {
        self.says("Configuration file") && self.says("does not exist")
    }

    /// Something else is working on the guest, or just has, so the call may succeed in a moment.
    pub fn is_busy(&self) -> bool {
        ["is locked (", "can't lock file", "detected modified configuration", "file change by other user"]
            .iter()
            .any(|text| self.says(text))
    }

    pub fn is_vmid_taken(&self) -> bool {
        self.says("already exists")
    }

    pub fn has_status(&self, code: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == code)
    }

    /// Nearly every error is a 500, so they can only be told apart by their text.
    pub fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { text, .. } if text.contains(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_found_wherever_the_version_puts_it() {
        for (reason, body, expected) in [
            (Some("first line"), r#"{"data":null,"message":"whole text\n"}"#, "whole text"),
            (Some("CT is locked (disk)"), r#"{"data":null}"#, "CT is locked (disk)"),
            (Some("Bad."), r#"{"errors":{"cores":"too low\n"}}"#, "Bad. cores: too low"),
            (None, "<html>", "<html>"),
        ] {
            let error = Error::refused(500, reason, body.as_bytes(), body);
            assert_eq!(error.to_string(), format!("Proxmox answered 500: {expected}"));
        }
    }

    proptest::proptest! {
        #[test]
        fn any_body_gives_an_error_that_keeps_the_reason(status in 402u16..600, body: Vec<u8>, reason in "[a-z]{1,9}") {
            let error = Error::refused(status, Some(&reason), &body, "");
            assert!(error.has_status(status) && error.says(&reason));
        }
    }
}
