//! The record of what clients asked for.

use std::collections::BTreeMap;
use std::fmt;

use crate::params::Params;

/// The parameters that any command takes.
const ENVELOPE: [&str; 6] = ["apikey", "command", "expires", "response", "signature", "signatureversion"];

/// One request to the API, whether or not it succeeded.
#[derive(Clone, Debug)]
pub struct Request {
    /// `GET` or `POST`.
    pub method: String,
    /// The command, such as `listZones`.
    pub command: String,
    /// The command's own parameters, by lower-cased name: no key, signature, expiry or reply format.
    pub params: BTreeMap<String, String>,
    /// The name of the user whose API key it carried, even if the signature was wrong.
    pub caller: Option<String>,
    /// The HTTP status of the reply, or `None` if none was sent.
    pub status: Option<u16>,
}

impl Request {
    /// The value of a parameter, by lower-cased name.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub(crate) fn new(method: &str, params: &Params, caller: Option<String>, status: Option<u16>) -> Self {
        let mut own = params.lower_cased.clone();
        own.retain(|name, _| !ENVELOPE.contains(&name.as_str()));
        Self { method: method.into(), command: params.command().into(), params: own, caller, status }
    }

    pub(crate) fn is_write(&self) -> bool {
        !["list", "get", "query"].iter().any(|verb| self.command.starts_with(verb))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.caller.as_deref().unwrap_or("-"), self.method, self.command)?;
        for (name, value) in &self.params {
            write!(f, " {name}={value:?}")?;
        }
        match self.status {
            Some(status) => write!(f, " -> {status}"),
            None => write!(f, " -> no reply"),
        }
    }
}
