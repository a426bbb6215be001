//! Names and label values made from users' text. They are stored, so they must never change between releases.

use reconcile_core::digest;

/// A Job's name becomes a label value too.
const LONGEST_LABEL: usize = 63;
const HASH_LENGTH: usize = 8;

/// An object's name or a version as a label value. One that is valid already is unchanged.
pub fn label_value(text: &str) -> String {
    let valid = text.len() <= LONGEST_LABEL && !text.contains('+') && !text.ends_with('-');
    if valid { text.to_owned() } else { with_hash(&text.replace('+', "-"), text) }
}

/// As much of `name` as fits a label value, and a hash of `hashed`.
pub fn with_hash(name: &str, hashed: &str) -> String {
    let stem = &name[..name.floor_char_boundary(LONGEST_LABEL - HASH_LENGTH - 1)];
    format!("{}-{}", stem.trim_end_matches(['.', '-']), &digest(hashed)[..HASH_LENGTH])
}
