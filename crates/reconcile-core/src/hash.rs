//! Short stand-ins for values that are only compared.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// A hash that means nothing outside this process. Its key is random, so it tells nothing about a Secret either.
pub(crate) fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}
