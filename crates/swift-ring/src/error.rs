//! Why a ring cannot be read, built or published. Each text is a phrase for a status message.

use crate::limits::{MOST_DEVICES, MOST_POWER};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the ring is damaged: {0}")]
    Damaged(String),
    #[error("the archive of rings is damaged: {0}")]
    Archive(String),
    #[error("the {what} unpacks to more than {} MiB", most >> 20)]
    TooLarge { what: &'static str, most: usize },
    #[error("the ring is in format {0}, and only format 1 is understood")]
    Format(u16),
    #[error("the ring's move history is in format {0}, and only format 1 is understood")]
    HistoryFormat(u64),
    #[error("the ring has a fractional number of replicas")]
    Fractional,
    #[error("the ring's part power is being raised")]
    PowerChanging,
    #[error("the ring does not bear this operator's mark")]
    NotOurs,
    #[error("a copy has yet to end")]
    Copying,

    #[error("part power {0} is not between 1 and {MOST_POWER}")]
    Power(u8),
    #[error("a ring of part power {power} can have 1 to {most} replicas, not {replicas}")]
    Replicas { replicas: usize, most: usize, power: u8 },
    #[error("{replicas} replicas need {replicas} devices with weight, and there are only {devices}")]
    TooFewDevices { replicas: usize, devices: usize },
    #[error("{0} devices are more than the {MOST_DEVICES} that a ring may have")]
    TooManyDevices(usize),
    #[error("device {device} cannot have weight {weight}")]
    Weight { device: String, weight: f64 },
    #[error("device {0} is listed twice")]
    ListedTwice(String),

    #[error("the part power would change from {from} to {to}")]
    PowerChanged { from: u8, to: u8 },
    #[error("the ring would have {found} replicas instead of {wanted}")]
    WrongReplicas { found: usize, wanted: usize },
    #[error("device {0} would not be in the ring as it was asked for")]
    WrongDevice(String),
    #[error("device {0} would change its id")]
    Renumbered(String),
    #[error("partition {part} is assigned to device {id}, which does not exist")]
    NoSuchDevice { part: usize, id: u16 },
    #[error("partition {part} would have two replicas on device {id}")]
    SharedDevice { part: usize, id: u16 },
    #[error("partition {part} would have {found} replicas in {tier}, whose weight asks for {wanted}")]
    Spread { part: usize, tier: String, found: usize, wanted: usize },
    #[error("partition {part} would have {moves} replicas moved at once")]
    ManyMoves { part: usize, moves: usize },
    #[error("partition {0} would move while moves are on hold")]
    Held(usize),
    #[error("partition {part} would move {seconds} s before its rest is over")]
    Resting { part: usize, seconds: i64 },
    #[error("the history would forget the last move of partition {0}")]
    Unrecorded(usize),
}
