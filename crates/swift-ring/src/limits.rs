//! These bound the memory and the time that one ring may cost.

pub const MOST_POWER: u8 = 20;
pub const MOST_DEVICES: usize = 10_000;
pub const MOST_REPLICAS: usize = 64;
pub const MOST_SLOTS: usize = 8 << MOST_POWER;
