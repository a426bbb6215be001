//! Fingerprints that are stored, and so must never change between releases.

use aws_lc_rs::digest::SHA256;

/// The first 128 bits of the SHA-256 of `bytes`, as 32 lower-case hex digits. Stable across releases.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, bytes.as_ref()).as_ref()[..16])
}

#[cfg(test)]
mod tests {
    #[test]
    fn is_a_prefix_of_sha256() {
        assert_eq!(super::digest("abc"), "ba7816bf8f01cfea414140de5dae2223");
    }
}
