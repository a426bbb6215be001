//! The record of what the provider made, for things that CloudStack cannot mark as it makes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An ID for each key, such as `egress:tcp`. A key is claimed before its create is sent, with an empty ID until the
/// answer comes.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Claims(BTreeMap<String, String>);

impl Claims {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The keys whose create has not been answered.
    pub fn unanswered(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, id)| id.is_empty()).map(|(key, _)| key.as_str())
    }

    pub fn owns(&self, id: &str) -> bool {
        self.0.values().any(|claimed| claimed == id)
    }

    pub fn set(&mut self, key: &str, id: &str) {
        self.0.insert(key.to_owned(), id.to_owned());
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Takes the keys and IDs of all that exists, at a time when no create is under way. A create that got no answer
    /// made what is there under its key, since nothing was before. Claims to what is gone are dropped.
    pub fn update(&mut self, existing: &[(String, &str)]) {
        self.0.retain(|key, claimed| {
            let is_it =
                |(other, id): &&(String, &str)| if claimed.is_empty() { other == key } else { id == claimed };
            existing.iter().find(is_it).map(|(_, id)| *claimed = (*id).to_owned()).is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_follows_what_was_made_and_never_a_replacement() {
        let mut claims = Claims::default();
        for (key, id) in [("unanswered", ""), ("lost", ""), ("kept", "1"), ("replaced", "2")] {
            claims.set(key, id);
        }
        let existing = [("unanswered", "0"), ("kept", "1"), ("replaced", "3"), ("stranger", "4")];
        claims.update(&existing.map(|(key, id)| (key.to_owned(), id)));
        assert_eq!(serde_json::to_string(&claims).unwrap(), r#"{"kept":"1","unanswered":"0"}"#);
    }
}
