//! Names and label values made from users' text. They are stored, so they must never change between releases.

use reconcile_core::digest;

pub const LONGEST_LABEL: usize = 63;
/// Kubernetes cuts a longer name when it names the Job's pods.
const LONGEST_JOB: usize = 57;
const JOB_INFIX: &str = "-imagebuild-";
const HASH_LENGTH: usize = 8;

/// An object's name or a version as a label value. One that is valid already is unchanged.
pub fn label_value(text: &str) -> String {
    let valid = text.len() <= LONGEST_LABEL && !text.contains('+') && !text.ends_with('-');
    if valid { text.to_owned() } else { with_hash(&text.replace('+', "-"), text) }
}

/// As much of `name` as fits a label value, and a hash of `hashed`.
pub fn with_hash(name: &str, hashed: &str) -> String {
    shortened(name, "-", hashed, LONGEST_LABEL)
}

/// The name of a build's Job. The chart's policies know the Job and its pods by this form.
pub fn of_job(image: &str, hashed: &str) -> String {
    shortened(image, JOB_INFIX, hashed, LONGEST_JOB)
}

/// Whether [`of_job`] could have made the name. The Go operator's Jobs have other names.
pub fn is_of_job(name: &str) -> bool {
    name.rsplit_once(JOB_INFIX).is_some_and(|(_, hash)| hash.len() == HASH_LENGTH)
}

fn shortened(name: &str, infix: &str, hashed: &str, longest: usize) -> String {
    let stem = &name[..name.floor_char_boundary(longest - HASH_LENGTH - infix.len())];
    format!("{}{infix}{}", stem.trim_end_matches(['.', '-']), &digest(hashed)[..HASH_LENGTH])
}
