//! Texts that are kept as their difference from an earlier one. Objects of one kind are much alike.

use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// A text that does not shrink this many times becomes the model for the next ones.
const WORTHWHILE: usize = 4;

#[derive(Default)]
pub(super) struct Packer {
    model: Arc<[u8]>,
}

pub(super) struct Packed {
    model: Arc<[u8]>,
    /// The length and the compressed bytes, or `None` for the model itself.
    difference: Option<(usize, Box<[u8]>)>,
}

impl Packer {
    pub fn pack(&mut self, text: &[u8]) -> Packed {
        let compressed = compress_with_dict(text, &self.model);
        let is_alike = compressed.len() * WORTHWHILE <= text.len();
        if !is_alike {
            self.model = text.into();
        }
        // A copy, since shrinking the buffer in place would leave a hole that fits nothing else.
        Packed {
            model: self.model.clone(),
            difference: is_alike.then(|| (text.len(), compressed[..].into())),
        }
    }
}

impl Packed {
    pub fn unpack(&self) -> Option<Vec<u8>> {
        match &self.difference {
            Some((length, compressed)) => decompress_with_dict(compressed, *length, &self.model).ok(),
            None => Some(self.model.to_vec()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn a_text_like_the_last_takes_little_room_and_another_is_kept_once() {
        let mut packer = Packer::default();
        let [first, other] = [1, 2].map(|seed| noise(seed, 2000));
        assert!(packer.pack(&first).difference.is_none());
        assert!(packer.pack(&[&first, &b"more"[..]].concat()).difference.unwrap().1.len() < 50);
        assert!(packer.pack(&other).difference.is_none());
    }

    /// An object of a kind with a short spec, which has the least to share with its neighbours.
    fn stored_object(number: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(number);
        let name = format!("tunnel-{:x}", random.u32(..));
        let time =
            format!("2026-01-{:02}T{:02}:{:02}:00Z", random.u8(1..29), random.u8(..24), random.u8(..60));
        let waiting = format!("Waiting for the pod of Deployment {name} to start");
        let conditions = [
            ["Ready", "False", "WaitingForPods", &waiting],
            ["Reconciling", "True", "WaitingForPods", &waiting],
            ["TokenValid", "True", "WellFormed", "The token has edgevpn's format"],
            ["ServiceReachable", "True", "Listening", "The Service leads to the listener"],
        ]
        .map(|[kind, status, reason, message]| {
            json!({
                "type": kind, "status": status, "reason": reason, "message": message,
                "observedGeneration": 1, "lastTransitionTime": time,
            })
        });
        let port = random.u16(..);
        let object = json!({
            "apiVersion": "example.com/v1alpha1",
            "kind": "Tunnel",
            "metadata": {
                "name": name, "namespace": format!("team-{}", random.u8(..)), "uid": format!("{:036x}", random.u128(..)),
                "resourceVersion": random.u32(..).to_string(), "generation": 1, "creationTimestamp": time,
            },
            "spec": {"inbound": true, "secretRef": "network", "serviceUUID": name, "serviceSpec": {"ports": [{"port": port}]}},
            "status": {"observedGeneration": 1, "conditions": conditions},
        });
        object.to_string().into_bytes()
    }

    #[test]
    fn packing_takes_under_a_third_of_the_room_of_plain_text() {
        let mut packer = Packer::default();
        let texts: Vec<_> = (0..2000).map(stored_object).collect();
        let size = |text: &Vec<u8>| packer.pack(text).difference.map_or(text.len(), |(_, bytes)| bytes.len());
        let packed: usize = texts.iter().map(size).sum();
        let plain: usize = texts.iter().map(Vec::len).sum();
        println!("{} bytes an object in place of {}", packed / texts.len(), plain / texts.len());
        assert!(packed * 3 < plain);
    }

    proptest! {
        /// The lengths go beyond the 64 KiB that LZ4 can refer back to.
        #[test]
        fn every_text_comes_back_whole(
            length in prop_oneof![0..20usize, 0..3000usize, 60_000..70_000usize],
            texts in prop::collection::vec((0..2u64, any::<Vec<u8>>(), any::<prop::sample::Index>()), 1..6),
        ) {
            let edited = |(seed, insert, at): &(u64, Vec<u8>, prop::sample::Index)| {
                let text = noise(*seed, length);
                let (head, tail) = text.split_at(at.index(length + 1));
                [head, insert, tail].concat()
            };
            let mut packer = Packer::default();
            let texts = Vec::from_iter(texts.iter().map(edited));
            let packed: Vec<_> = texts.iter().map(|text| packer.pack(text)).collect();
            prop_assert_eq!(packed.iter().filter_map(Packed::unpack).collect::<Vec<_>>(), texts);
        }
    }
}
