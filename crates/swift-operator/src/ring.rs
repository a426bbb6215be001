//! Swift's ring files. This module knows nothing of Kubernetes.

use std::io::Read;

use flate2::read::GzDecoder;
use serde::Deserialize;

pub const FILES: [&str; 3] = ["account.ring.gz", "container.ring.gz", OBJECT];
pub const OBJECT: &str = "object.ring.gz";
/// Holds the rings and their builders. Early installations have nothing else.
pub const ARCHIVE: &str = "swiftrings.tar.gz";

/// A small gzip file can unpack to a gigabyte, so these bound the memory and the time that one may cost.
const LONGEST_HEADER: u32 = 4 << 20;
const LONGEST_ARCHIVE: u64 = 64 << 20;

#[derive(Debug, Deserialize, PartialEq)]
pub struct Device {
    #[serde(rename = "ip")]
    pub host: String,
    #[serde(rename = "device")]
    pub name: String,
}

#[derive(Deserialize)]
struct Header {
    /// A removed device leaves a gap.
    devs: Vec<Option<Device>>,
}

/// The devices of a ring, unless it is not in format 1.
pub fn devices(ring: impl Read) -> Option<Vec<Device>> {
    let mut ring = GzDecoder::new(ring);
    let mut start = [0; 10];
    ring.read_exact(&mut start).ok()?;
    let length = u32::from_be_bytes(start.strip_prefix(b"R1NG\0\x01")?.try_into().ok()?);
    let mut json = Vec::new();
    ring.take(length.min(LONGEST_HEADER).into()).read_to_end(&mut json).ok()?;
    Some(serde_json::from_slice::<Header>(&json).ok()?.devs.into_iter().flatten().collect())
}

/// The devices of the object ring in an archive.
pub fn archived_devices(archive: &[u8]) -> Option<Vec<Device>> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(LONGEST_ARCHIVE));
    let mut entries = archive.entries().ok()?.map_while(Result::ok);
    devices(entries.find(|entry| {
        let path = entry.path_bytes();
        path.strip_prefix(b"./").unwrap_or(&path) == OBJECT.as_bytes()
    })?)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    fn ring(version: u8) -> Vec<u8> {
        let json = br#"{"devs": [null, {"id": 1, "ip": "s-0.s", "device": "d1"}], "part_shift": 31}"#;
        gzip(&[b"R1NG\0", &[version][..], &(json.len() as u32).to_be_bytes(), json, &[1, 0, 1, 0]].concat())
    }

    #[test]
    fn devices_are_read_from_a_ring_or_its_archive() {
        let expected = Some(vec![Device { host: "s-0.s".into(), name: "d1".into() }]);
        assert_eq!(devices(&ring(1)[..]), expected);

        let mut archive = tar::Builder::new(Vec::new());
        for (path, bytes) in [("backups/object.ring.gz", ring(2)), (OBJECT, ring(1))] {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, path, &bytes[..]).unwrap();
        }
        assert_eq!(archived_devices(&gzip(&archive.into_inner().unwrap())), expected);
    }

    #[test]
    fn anything_else_has_no_devices() {
        for bytes in
            [vec![], b"text".to_vec(), ring(2), ring(1)[..20].to_vec(), gzip(b"R1NG\0\x01\xff\xff\xff\xff{")]
        {
            assert_eq!((devices(&bytes[..]), archived_devices(&bytes)), (None, None));
        }
    }

    proptest::proptest! {
        #[test]
        fn a_ring_gives_all_its_devices_or_nothing(host: String, name: String, cut: usize, noise: Vec<u8>) {
            let json = serde_json::json!({"devs": [{"ip": host, "device": name}, null]}).to_string();
            let plain = [b"R1NG\0\x01", &(json.len() as u32).to_be_bytes()[..], json.as_bytes()].concat();
            assert_eq!(devices(&gzip(&[&plain[..], &noise].concat())[..]), Some(vec![Device { host, name }]));
            assert_eq!(devices(&gzip(&plain[..cut % plain.len()])[..]), None);
            assert_eq!(archived_devices(&gzip(&noise)), None);
        }
    }
}
