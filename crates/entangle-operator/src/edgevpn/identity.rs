//! A peer's identity: an Ed25519 key in libp2p's encoding, which edgevpn reads from a file.

use anyhow::{Result, anyhow};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

/// The file's name in the folder that [`variables`] names.
pub const FILE: &str = "privkey";

/// The protobuf fields "type: Ed25519" and "data", of 64 bytes: the seed and the public key.
const PRIVATE_PREFIX: [u8; 4] = [0x08, 0x01, 0x12, 0x40];
/// The multihash "identity" of 36 bytes, and the same two fields with 32 bytes of data.
const ID_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];
const KEY_LENGTH: usize = 32;
const BASE58: &[u8] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// The variables that make edgevpn use the key in `folder`. It writes one there if there is none.
pub fn variables(folder: &str) -> [(&'static str, &str); 2] {
    [("EDGEVPNPRIVKEYCACHE", "true"), ("EDGEVPNPRIVKEYCACHEDIR", folder)]
}

/// The content of a new key file.
pub fn generate() -> Result<Vec<u8>> {
    let mut seed = [0; KEY_LENGTH];
    aws_lc_rs::rand::fill(&mut seed).map_err(|_| anyhow!("The system gave no random numbers"))?;
    from_seed(&seed)
}

/// The name by which other peers know the key's holder. `None` if this is no key file.
pub fn peer_id(file: &[u8]) -> Option<String> {
    let (seed, public) = file.strip_prefix(&PRIVATE_PREFIX)?.split_at_checked(KEY_LENGTH)?;
    Ed25519KeyPair::from_seed_and_public_key(seed, public).ok()?;
    Some(base58(&[ID_PREFIX.as_slice(), public].concat()))
}

fn from_seed(seed: &[u8]) -> Result<Vec<u8>> {
    let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|error| anyhow!("Making a key: {error}"))?;
    Ok([PRIVATE_PREFIX.as_slice(), seed, pair.public_key().as_ref()].concat())
}

fn base58(bytes: &[u8]) -> String {
    // The least significant comes first.
    let mut digits: Vec<usize> = Vec::new();
    for byte in bytes {
        let mut carry = usize::from(*byte);
        for digit in &mut digits {
            carry += *digit << 8;
            *digit = carry % 58;
            carry /= 58;
        }
        while carry > 0 {
            digits.push(carry % 58);
            carry /= 58;
        }
    }
    digits.extend(bytes.iter().take_while(|byte| **byte == 0).map(|_| 0));
    digits.iter().rev().map(|digit| char::from(BASE58[*digit])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_the_id_that_edgevpn_gives_it() {
        let file = from_seed(&[0; KEY_LENGTH]).unwrap();
        assert_eq!(peer_id(&file).unwrap(), "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN");
        assert_ne!(peer_id(&generate().unwrap()).unwrap(), peer_id(&generate().unwrap()).unwrap());
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_file_is_no_key(at in 0usize..68, flipped in 1u8..) {
            let mut file = generate().unwrap();
            assert_eq!(peer_id(&file[..at]), None);
            file[at] ^= flipped;
            assert_eq!(peer_id(&file), None);
        }
    }
}
