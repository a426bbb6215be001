//! When each partition last moved. It is stored in the ring's header, where it is also our mark.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Error;

const FORMAT: u64 = 1;
/// One hexadecimal digit for each partition names one of these, or none.
const MOST_TIMES: usize = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    /// Unix times, ascending.
    times: Vec<i64>,
    /// For each partition, the place of its time counted from 1, or 0 if it never moved.
    places: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format: u64,
    times: Vec<i64>,
    moved: String,
}

impl History {
    /// Times that do not fit become the oldest one that does, so a rest can grow but never shrink.
    pub fn new(parts: usize, moved_at: impl Fn(usize) -> Option<i64>) -> History {
        let mut all = BTreeSet::new();
        all.extend((0..parts).filter_map(&moved_at));
        let times: Vec<_> = all.iter().copied().skip(all.len().saturating_sub(MOST_TIMES)).collect();
        let place = |time| times.partition_point(|&kept| kept < time) as u8 + 1;
        let places = (0..parts).map(|part| moved_at(part).map_or(0, place)).collect();
        History { times, places }
    }

    pub fn moved_at(&self, part: usize) -> Option<i64> {
        Some(self.times[usize::from(self.places[part].checked_sub(1)?)])
    }

    pub fn latest(&self) -> Option<i64> {
        self.times.last().copied()
    }

    pub fn from_json(json: Value, parts: usize) -> Result<History, Error> {
        if let Some(format) = json["format"].as_u64().filter(|&format| format != FORMAT) {
            return Err(Error::HistoryFormat(format));
        }
        let damaged = || Error::Damaged("its move history makes no sense".into());
        let Stored { format, times, moved } = serde_json::from_value(json).map_err(|_| damaged())?;
        let place =
            |digit: char| digit.to_digit(16).map(|it| it as u8).filter(|&it| usize::from(it) <= times.len());
        let places: Vec<_> = moved.chars().map(place).collect::<Option<_>>().ok_or_else(damaged)?;
        if format != FORMAT || places.len() != parts || times.len() > MOST_TIMES {
            return Err(damaged());
        }
        let found = History { times, places };
        Ok(History::new(parts, |part| found.moved_at(part)))
    }

    pub fn to_json(&self) -> Value {
        let moved: String = self.places.iter().filter_map(|&it| char::from_digit(it.into(), 16)).collect();
        json!({"format": FORMAT, "times": self.times, "moved": moved})
    }
}
