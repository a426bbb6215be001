//! Collects all that is wrong with a spec. The oldest CRDs admit anything, and write 0 and `""` for "not set".

use std::net::IpAddr;
use std::ops::RangeInclusive;

use reconcile_core::{Object, Outcome, Pass};

/// Far above any real disk, and small enough to count in bytes.
pub const DISK_GIB: RangeInclusive<i64> = 1..=1 << 30;

#[derive(Default)]
pub struct Problems(Vec<String>);

impl Problems {
    pub fn require(&mut self, fine: bool, problem: impl Into<String>) {
        if !fine {
            self.0.push(problem.into());
        }
    }

    pub fn dns_name(&mut self, field: &str, text: &str) -> String {
        let is_label = |label: &str| is_made_of(label, "-") && !label.ends_with('-');
        let fine = text.len() <= 255 && text.split('.').all(is_label);
        self.require(fine, format!("{field} must be a host name: letters, digits, '-' and '.'"));
        text.to_owned()
    }

    /// An id goes into a property string, where a comma or an equals sign would set other options.
    pub fn id(&mut self, field: &str, text: &str) -> String {
        self.require(
            is_made_of(text, "-._"),
            format!("{field} must be a name of letters, digits, '-', '.' and '_'"),
        );
        text.to_owned()
    }

    /// Like an [`id`](Self::id), for a volume id, a path or an address.
    pub fn item(&mut self, field: &str, text: &str) -> String {
        let fine = !text.is_empty() && !text.contains(|c: char| ",=".contains(c) || c.is_control());
        self.require(fine, format!("{field} must not be empty, or hold ',' or '='"));
        text.to_owned()
    }

    pub fn number(&mut self, field: &str, number: Option<i64>, range: RangeInclusive<i64>) -> Option<u64> {
        let number = number.filter(|number| *number != 0)?;
        self.require(
            range.contains(&number),
            format!("{field} must be from {} to {}", range.start(), range.end()),
        );
        Some(number.unsigned_abs())
    }

    pub fn address(&mut self, field: &str, text: &str) -> String {
        self.require(text.parse::<IpAddr>().is_ok(), format!("{field} must be an IP address"));
        text.to_owned()
    }

    /// An address with its prefix length, or one of `words`.
    pub fn network(&mut self, field: &str, text: &str, words: &[&str]) -> String {
        let parsed = text
            .split_once('/')
            .and_then(|(address, length)| Some((address.parse().ok()?, length.parse::<u8>().ok()?)));
        let fine =
            words.contains(&text) || matches!(parsed, Some((IpAddr::V4(_), ..=32) | (IpAddr::V6(_), ..=128)));
        self.require(
            fine,
            format!("{field} must be {} or an address with its prefix length", words.join(", ")),
        );
        text.to_owned()
    }

    /// The keys, one on each line.
    pub fn ssh_keys(&mut self, field: &str, keys: &[String]) -> Option<String> {
        let lines: Vec<_> =
            keys.iter().flat_map(|key| key.lines()).map(str::trim).filter(|line| !line.is_empty()).collect();
        let fine = lines.iter().all(|line| line.contains(' ') && !line.contains("PRIVATE KEY"));
        self.require(fine, format!("{field} must hold public keys, such as \"ssh-ed25519 AAAA...\""));
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    pub fn or<T>(self, valid: T) -> Result<T, Outcome> {
        Outcome::check_spec(self.0).map(|()| valid)
    }
}

/// Stops a clean-up that would go by the default of one of these fields.
pub fn ensure_readable<K: Object>(pass: &Pass<K>, decisive: &[&str]) -> Result<(), Outcome> {
    let mut unreadable = pass.unreadable_fields().iter();
    match unreadable.find(|field| decisive.iter().any(|start| field.starts_with(start))) {
        None => Ok(()),
        Some(field) => Err(Outcome::stalled(
            "InvalidSpec",
            format!("{field} decides what is deleted and cannot be read; correct it"),
        )),
    }
}

pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub fn is_tag(text: &str) -> bool {
    is_made_of(text.trim_start_matches('_'), "_-+.")
}

/// Letters and digits, and after the first of them also `others`.
pub fn is_made_of(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
