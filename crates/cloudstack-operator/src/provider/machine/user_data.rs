//! Turns Cluster API's bootstrap data into a VM's user data.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;

/// Fills in the two values that CloudStack's metadata service lacks. Data that is not text is left as it is.
pub fn fill_in(data: &[u8], machine: &str, failure_domain: &str) -> Vec<u8> {
    let Ok(mut text) = String::from_utf8(data.to_vec()) else { return data.to_vec() };
    for (before, after) in [("", ""), (" ", ""), ("", " "), (" ", " ")] {
        text = text.replace(&format!("{{{{{before}ds.meta_data.hostname{after}}}}}"), machine);
    }
    text.replace("ds.meta_data.failuredomain", failure_domain).into_bytes()
}

pub fn compress(data: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(data)?;
    encoder.finish()
}

pub fn encode(data: &[u8]) -> String {
    BASE64_STANDARD.encode(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_name_and_the_failure_domain_are_filled_in() {
        let data = b"{{ ds.meta_data.hostname }} {{ds.meta_data.hostname}} zone=ds.meta_data.failuredomain {{ local_hostname }}";
        assert_eq!(fill_in(data, "web", "a"), b"web web zone=a {{ local_hostname }}");
        assert_eq!(fill_in(b"\xff\x00", "web", "a"), b"\xff\x00");
    }
}
