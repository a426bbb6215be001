//! Public keys, of which PVE lets `ssh-keygen` check every line.

use base64::Engine;

use crate::error::{Result, fail_if};

pub fn lines(keys: &str) -> impl Iterator<Item = &str> {
    keys.lines().filter(|line| !line.trim().is_empty())
}

pub fn check_keys(keys: &str) -> Result {
    fail_if!(!lines(keys).all(is_key), "SSH public key validation error");
    Ok(())
}

/// Options may precede the key's type, and a comment may follow the key.
fn is_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    words.windows(2).any(|pair| {
        let blob = base64::engine::general_purpose::STANDARD.decode(pair[1]).unwrap_or_default();
        fields(&blob).is_some_and(|fields| fields.len() > 1 && fields[0] == pair[0].as_bytes())
    })
}

/// A key is a row of fields, each preceded by its length. The first repeats the key's type.
fn fields(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        blob = rest;
    }
    Some(fields)
}
