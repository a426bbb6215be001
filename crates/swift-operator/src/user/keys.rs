//! Which keys a user has. The newest is last, and only a key that has been replaced in the Secret has an end.

use k8s_openapi::jiff::Timestamp;

use crate::api::{SwiftUserSpec, UserKey};
use crate::tenancy::is_key_id;

/// A further rotation ends the oldest early.
const MOST: usize = 4;

/// A lower `rotation`, as after a revert, changes nothing.
pub fn wanted(mut keys: Vec<UserKey>, spec: &SwiftUserSpec, fresh_id: &str, now: Timestamp) -> Vec<UserKey> {
    keys.retain(|key| is_key_id(&key.id));
    let mut keys = with_ends_shortened(keys, spec, now);
    let needs_key =
        keys.last().is_none_or(|newest| newest.rotation < spec.rotation || !newest.expires.is_empty());
    let is_rotating = keys.iter().filter(|key| key.expires.is_empty()).count() > 1;
    if needs_key && !is_rotating {
        keys.push(UserKey { id: fresh_id.to_owned(), rotation: spec.rotation, expires: String::new() });
    }
    keys.split_off(keys.len().saturating_sub(MOST))
}

/// For the moment at which the Secret gets the newest key.
pub fn with_overlap_begun(mut keys: Vec<UserKey>, spec: &SwiftUserSpec, now: Timestamp) -> Vec<UserKey> {
    for key in keys.iter_mut().rev().skip(1).filter(|key| key.expires.is_empty()) {
        key.expires = latest_end(spec, now).to_string();
    }
    with_ends_shortened(keys, spec, now)
}

pub fn expiry(key: &UserKey) -> Option<Timestamp> {
    key.expires.parse().ok()
}

fn with_ends_shortened(mut keys: Vec<UserKey>, spec: &SwiftUserSpec, now: Timestamp) -> Vec<UserKey> {
    keys.retain_mut(|key| {
        if key.expires.is_empty() {
            return true;
        }
        let end = expiry(key).unwrap_or(now).min(latest_end(spec, now));
        key.expires = end.to_string();
        end > now
    });
    keys
}

fn latest_end(spec: &SwiftUserSpec, now: Timestamp) -> Timestamp {
    Timestamp::from_second(now.as_second() + spec.overlap_minutes * 60).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Each key is the digit of its id, its rotation and the minute of its end.
    fn keys(rows: &[(u8, i64, Option<i64>)]) -> Vec<UserKey> {
        let key = |&(digit, rotation, end): &(u8, i64, Option<i64>)| UserKey {
            id: digit.to_string().repeat(12),
            rotation,
            expires: end.map(|end| minute(end).to_string()).unwrap_or_default(),
        };
        rows.iter().map(key).collect()
    }

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(number * 60).unwrap()
    }

    #[test]
    fn a_key_is_replaced_only_on_request_and_ends_only_after_its_successor_is_delivered() {
        let old = (1, 0, None);
        let new = (9, 1, None);
        let cases: [(&str, &[_], _, _, &[_], &[_]); 8] = [
            ("new user", &[], 1, 60, &[new], &[new]),
            ("at rest", &[old], 0, 60, &[old], &[old]),
            ("rotation", &[old], 1, 60, &[old, new], &[(1, 0, Some(160)), new]),
            ("no overlap", &[old], 1, 0, &[old, new], &[new]),
            ("revert", &[new], 0, 60, &[new], &[new]),
            ("one at a time", &[old, new], 2, 0, &[old, new], &[new]),
            (
                "lowered",
                &[(1, 0, Some(160)), new],
                1,
                5,
                &[(1, 0, Some(105)), new],
                &[(1, 0, Some(105)), new],
            ),
            ("ended", &[(1, 0, Some(100)), new], 1, 60, &[new], &[new]),
        ];
        for (case, known, rotation, overlap, published, delivered) in cases {
            let spec = from_value(json!({"rotation": rotation, "overlapMinutes": overlap})).unwrap();
            let wanted = wanted(keys(known), &spec, "999999999999", minute(100));
            assert_eq!(wanted, keys(published), "{case}");
            assert_eq!(with_overlap_begun(wanted, &spec, minute(100)), keys(delivered), "{case}");
        }
    }

    #[test]
    fn an_id_that_the_operator_did_not_make_is_dropped() {
        let known = vec![UserKey { id: "a,.reseller_admin".into(), ..UserKey::default() }];
        let spec = from_value(json!({})).unwrap();
        assert_eq!(wanted(known, &spec, "999999999999", minute(0)), keys(&[(9, 0, None)]));
    }
}
