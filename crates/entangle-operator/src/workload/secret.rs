//! Reads the network's token.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Object, Pass, SecretRef, digest};

use super::finding::Finding;
use crate::edgevpn::token;

pub const KEY: &str = "network_token";

const CURE: &str = "`entangle-operator token` prints a Secret with a new one";

/// What may be stored and shown of a token.
pub struct Token {
    /// Differs between workloads, which hides that they share a network. Line breaks do not count.
    pub digest: String,
    /// The same with line breaks, which is what version 0.1.0 recorded.
    pub verbatim_digest: String,
    /// The same for all workloads of a namespace that have this token.
    pub network: String,
    /// The condition `TokenValid`.
    pub validity: Finding,
}

/// Reads the token in the Secret `name`. A missing one ends the pass.
pub async fn read<K: Object>(pass: &mut Pass<K>, name: &str) -> Result<Token> {
    let secret = pass.secret(SecretRef { namespace: None, name, field: "spec.secretRef" }).await??;
    Ok(Token::new(pass.object(), name, secret.bytes(KEY)?))
}

impl Token {
    pub fn new(owner: &impl ResourceExt, secret: &str, verbatim: &[u8]) -> Self {
        // The salt is no UID, since that would change in a restore from backup.
        let namespace = format!("{}/", owner.namespace().unwrap_or_default());
        let workload = format!("{namespace}{}/", owner.name_any());
        let token = token::without_line_breaks(verbatim);
        Self {
            digest: digest([workload.as_bytes(), &token].concat()),
            verbatim_digest: digest([workload.as_bytes(), verbatim].concat()),
            network: digest([namespace.as_bytes(), &token].concat()),
            validity: match problem(secret, verbatim) {
                None => Finding::new(true, "WellFormed", "The token has edgevpn's format"),
                Some(problem) => Finding::new(false, "MalformedToken", problem),
            },
        }
    }
}

/// Why edgevpn cannot use what the Secret holds.
pub fn problem(secret: &str, token: &[u8]) -> Option<String> {
    if token.is_empty() {
        return Some(format!("Secret {secret} has no token under the key {KEY}; {CURE}"));
    }
    token::defect(token).map(|defect| format!("The token in Secret {secret} {defect}; {CURE}"))
}
