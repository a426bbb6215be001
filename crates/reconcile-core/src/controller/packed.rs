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

    use super::*;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn a_text_like_the_last_takes_little_room_and_another_is_kept_once() {
        let (mut packer, first, other) = (Packer::default(), noise(1, 2000), noise(2, 2000));
        assert!(packer.pack(&first).difference.is_none());
        assert!(packer.pack(&[&first, &b"more"[..]].concat()).difference.unwrap().1.len() < 50);
        assert!(packer.pack(&other).difference.is_none());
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
            let (mut packer, texts) = (Packer::default(), Vec::from_iter(texts.iter().map(edited)));
            let packed: Vec<_> = texts.iter().map(|text| packer.pack(text)).collect();
            prop_assert_eq!(packed.iter().filter_map(Packed::unpack).collect::<Vec<_>>(), texts);
        }
    }
}
