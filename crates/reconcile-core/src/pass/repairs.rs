//! Slows down the repair of a child that another program keeps changing.

use std::time::{Duration, Instant};

use crate::outcome::Outcome;

/// So many repairs of one child are made without a pause.
const FREE_REPAIRS: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A child that has stayed repaired for this long is no longer reported.
const CALM_AFTER: Duration = Duration::from_secs(10);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Repairs(Vec<Repair>);

struct Repair {
    /// Its kind and name.
    child: String,
    /// The digest of what was applied. Wanting something else is no repair.
    intent: String,
    count: u32,
    last: Instant,
    rival: Option<String>,
}

impl Repairs {
    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|repair| now < repair.last + FORGOTTEN_AFTER);
    }

    pub(super) fn note(&mut self, child: &str, intent: &str, rival: Option<String>, now: Instant) {
        let earlier = self.0.extract_if(.., |repair| repair.child == child).next();
        let earlier = earlier.filter(|repair| repair.intent == intent);
        let count = earlier.map_or(1, |repair| repair.count.saturating_add(1));
        self.0.push(Repair { child: child.to_owned(), intent: intent.to_owned(), count, last: now, rival });
    }

    /// The outcome to report while it is too early for another repair.
    pub(super) fn pause(&self, child: &str, intent: &str, now: Instant) -> Option<Outcome> {
        let repair = self.contested(child, intent)?;
        let pause = Duration::from_secs(2u64.saturating_pow(repair.count - FREE_REPAIRS + 1));
        repair.report(pause.min(LONGEST_PAUSE), now)
    }

    /// The outcome to report while the last repair has yet to prove that it lasts.
    pub(super) fn doubt(&self, child: &str, intent: &str, now: Instant) -> Option<Outcome> {
        self.contested(child, intent)?.report(CALM_AFTER, now)
    }

    fn contested(&self, child: &str, intent: &str) -> Option<&Repair> {
        self.0.iter().find(|it| it.count >= FREE_REPAIRS && it.child == child && it.intent == intent)
    }
}

impl Repair {
    fn report(&self, period: Duration, now: Instant) -> Option<Outcome> {
        let left = (self.last + period).checked_duration_since(now)?;
        let child = &self.child;
        let cause = match &self.rival {
            Some(manager) => format!("The field manager {manager} keeps changing {child}"),
            None => format!("Something keeps changing or deleting {child}"),
        };
        let message =
            format!("{cause}, so it is repaired less and less often; make that program leave it alone");
        Some(Outcome::stalled("ChildContested", message).recheck_after(left.max(Duration::from_secs(1))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_instant_reverts_gets_few_repairs_and_a_new_intent_gets_one_at_once() {
        let start = Instant::now();
        let mut repairs = Repairs::default();
        let mut seconds_of_repairs = Vec::new();
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            repairs.forget_old(now);
            if repairs.pause("Service a", "1", now).is_none() {
                repairs.note("Service a", "1", Some("rival".to_owned()), now);
                seconds_of_repairs.push(second);
            }
        }
        assert_eq!(seconds_of_repairs[..11], [0, 1, 2, 3, 4, 5, 6, 7, 10, 15, 24]);
        assert!(seconds_of_repairs.len() < 30, "{seconds_of_repairs:?}");
        let last = start + Duration::from_secs(*seconds_of_repairs.last().unwrap());
        assert!(repairs.pause("Service a", "2", last).is_none());
        assert!(repairs.doubt("Service a", "1", last).unwrap().to_string().contains("rival"));
        assert!(repairs.doubt("Service a", "1", last + 2 * CALM_AFTER).is_none());
    }
}
