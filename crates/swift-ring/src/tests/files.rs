//! Ring files and archives.

use std::{collections::BTreeMap, io::Read};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;

/// Two rows of two partitions, big-endian.
const ROWS: [u8; 8] = [0, 1, 0, 2, 0, 2, 0, 1];

fn header() -> Value {
    let device = |id: u8| {
        json!({
            "id": id, "region": 1, "zone": id, "ip": format!("s-{id}"), "port": 6200, "device": "d1",
            "weight": 10, "meta": "", "replication_ip": "backend", "replication_port": 6200, "rack": [id],
        })
    };
    let devs = json!([null, device(1), device(2)]);
    json!({"devs": devs, "part_shift": 31, "replica_count": 2, "byteorder": "big", "note": "\u{e9}\u{1f5c4}"})
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn plain(header: &Value, rows: &[u8]) -> Vec<u8> {
    let json = header.to_string();
    [b"R1NG\0\x01", &(json.len() as u32).to_be_bytes()[..], json.as_bytes(), rows].concat()
}

#[test]
fn a_foreign_ring_keeps_what_we_do_not_know() {
    let ring = Ring::read(&gzip(&plain(&header(), &ROWS))).unwrap();
    assert_eq!((ring.is_ours(), &ring.table.slots[..]), (false, &[1, 2, 2, 1][..]));

    let mut goal = goal(&[1.0], 2);
    goal.devices.extend(ring.devices().map(|device| Device { other: Map::new(), ..device.clone() }));
    let changed = round(&ring.adopt(7), &goal).ring;
    assert_eq!(Ring::read(&changed.to_bytes()).as_ref(), Ok(&changed));
    assert_eq!(changed.other["note"], header()["note"]);
    let other = changed.devices[2].clone().unwrap().other;
    assert_eq!(Value::Object(other), json!({"replication_ip": "backend", "rack": [2]}));

    let mut bytes = Vec::new();
    GzDecoder::new(&changed.to_bytes()[..]).read_to_end(&mut bytes).unwrap();
    assert!(bytes[10..].is_ascii());
}

#[test]
fn a_ring_that_we_do_not_fully_understand_is_refused_but_shows_its_devices() {
    let history = |format: u8, moved: &str| json!({"format": format, "times": [5], "moved": moved});
    let cases: [(&str, Value, &[u8], &str); 13] = [
        ("next_part_power", json!(2), &ROWS, "being raised"),
        ("replica_count", json!(1.5), &ROWS[..6], "fractional"),
        ("replica_count", json!(2), &ROWS[..6], "fractional"),
        ("replica_count", json!(0), &[], "1 to 64 replicas, not 0"),
        ("replica_count", json!(1u64 << 40), &ROWS, "1 to 64 replicas"),
        ("replica_count", json!(1), &ROWS, "follows its table"),
        ("part_shift", json!(11), &ROWS, "part power 21"),
        ("dev_id_bytes", json!(4), &ROWS, "`dev_id_bytes`"),
        ("byteorder", json!("little"), &ROWS, "device 256, which does not exist"),
        ("byteorder", json!("big"), &[0; 8], "device 0, which does not exist"),
        ("swift-operator", history(2, "01"), &ROWS, "history is in format 2"),
        ("swift-operator", history(1, "02"), &ROWS, "history makes no sense"),
        ("swift-operator", history(1, "1"), &ROWS, "history makes no sense"),
    ];
    for (key, value, rows, text) in cases {
        let mut header = header();
        header[key] = value;
        let file = gzip(&plain(&header, rows));
        let error = Ring::read(&file).unwrap_err().to_string();
        assert!(error.contains(text), "{key}: {error}");
        assert_eq!(devices(&file).unwrap().iter().map(|it| &it.host).collect::<Vec<_>>(), ["s-1", "s-2"]);
    }
}

#[test]
fn other_formats_and_bombs_are_refused() {
    assert_eq!(Ring::read(&gzip(b"R1NG\0\x02\0\0\0\0")), Err(Error::Format(2)));
    assert!(matches!(devices(&gzip(b"R1NG\0\x01\xff\xff\xff\xff{")), Err(Error::TooLarge { .. })));

    // A gzip header, then deflate blocks that each stand for a mebibyte of zeros.
    let mut block = Vec::with_capacity(1 << 16);
    let mut deflate = flate2::Compress::new(Compression::fast(), false);
    deflate.compress_vec(&vec![0; 1 << 20], &mut block, flate2::FlushCompress::Full).unwrap();
    let bomb = [&gzip(b"")[..10], &block.repeat(65)].concat();
    assert!(matches!(archive::read(&bomb), Err(Error::TooLarge { .. })));
}

#[test]
fn a_full_history_only_lengthens_a_rest() {
    let history = History::new(64, |part| (part > 0).then_some(part as i64));
    assert_eq!(
        [0, 1, 49, 50, 63].map(|part| history.moved_at(part)),
        [None, Some(49), Some(49), Some(50), Some(63)]
    );
    assert_eq!(History::from_json(history.to_json(), 64), Ok(history));
}

#[test]
fn three_rings_of_power_16_fit_a_config_map() {
    // Chance is the worst case for both the table and the history.
    let mut rng = fastrand::Rng::with_seed(1);
    let table = Table { replicas: 3, slots: (0..3 << 16).map(|_| rng.u16(..100)).collect() };
    let times: Vec<_> = (0..1 << 16).map(|_| rng.i64(0..15)).collect();
    let history = Some(History::new(1 << 16, |part| Some(times[part])));
    let ring = Ring { table, history, ..built(4, &goal(&[1.0; 100], 3)) };
    assert!(FILES.len() * ring.to_bytes().len() < 800_000);
}

#[test]
fn an_archive_gives_back_its_regular_files() {
    let paths = [OBJECT, "backups/1.builder", "../odd", &"long/x".repeat(40)];
    let files = BTreeMap::from(paths.map(|path| (path.to_owned(), path.as_bytes().to_vec())));
    assert_eq!(archive::read(&archive::write(&files)), Ok(files));

    let mut tar = tar::Builder::new(Vec::new());
    for (path, kind) in [(b"./dir", tar::EntryType::Directory), (b"./one", tar::EntryType::Regular)] {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..5].copy_from_slice(path);
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        tar.append(&header, &[][..]).unwrap();
    }
    assert_eq!(archive::read(&gzip(&tar.into_inner().unwrap())), Ok([("one".into(), vec![])].into()));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn arbitrary_bytes_are_refused(noise: Vec<u8>, cut: usize) {
        let whole = gzip(&plain(&header(), &ROWS));
        prop_assert!(Ring::read(&whole[..cut % whole.len()]).is_err());
        for bytes in [gzip(&[b"R1NG\0\x01\0\0\0", &noise[..]].concat()), noise] {
            prop_assert!(Ring::read(&bytes).is_err() && devices(&bytes).is_err());
            prop_assert!(archive::read(&bytes).is_err());
        }
    }

    #[test]
    fn a_garbled_ring_is_refused_or_safe_to_use(at: usize, byte in prop_oneof![b'0'..=b'9', any::<u8>()]) {
        let mut bytes = plain(&header(), &ROWS);
        let at = at % bytes.len();
        bytes[at] = byte;
        if let Ok(ring) = Ring::read(&gzip(&bytes)) {
            prop_assert_eq!(Ring::read(&ring.to_bytes()), Ok(ring.clone()));
            prop_assert!(ring.balance() >= 0.0 && ring.dispersion() >= 0.0);
            prop_assert_eq!(loads(&round(&ring.adopt(0), &goal(&[1.0; 2], 2)).ring), [2, 2]);
        }
    }

    #[test]
    fn a_stored_ring_is_at_rest(weight in 1e-9..1e9, meta: String) {
        let mut goal = goal(&[weight], 1);
        goal.devices[0].meta = meta;
        let stored = Ring::read(&built(1, &goal).to_bytes()).unwrap();
        prop_assert_eq!(round(&stored, &goal).ring, stored);
    }
}
