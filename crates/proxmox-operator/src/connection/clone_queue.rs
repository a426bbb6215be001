//! Spreads out the retries of objects that wait for the same template.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::pve::Vmid;

const APART: Duration = Duration::from_millis(200);
/// Turns of objects that have since gone must not hold up a newcomer for long.
const LONGEST: Duration = Duration::from_secs(60);

/// Only one clone can lock a template. If each of the others looked again every few seconds, the work would grow
/// with the square of their number.
#[derive(Default)]
pub struct CloneQueue {
    last: HashMap<Vmid, Instant>,
}

impl CloneQueue {
    /// How long to wait from `now`, which is never less than `shortest`.
    pub fn take(&mut self, template: Vmid, now: Instant, shortest: Duration) -> Duration {
        let behind_others =
            self.last.get(&template).map(|&last| (last + APART).saturating_duration_since(now));
        let pause = behind_others.unwrap_or_default().min(LONGEST).max(shortest);
        self.last.insert(template, now + pause);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_templates_turns_are_apart_bounded_and_forgotten_once_they_have_passed() {
        let (mut turns, now, shortest) = (CloneQueue::default(), Instant::now(), Duration::from_secs(2));
        let pauses: Vec<_> = (0..1000).map(|_| turns.take(100, now, shortest)).collect();
        assert_eq!(pauses[..3], [shortest, shortest + APART, shortest + 2 * APART]);
        assert_eq!(pauses[999], LONGEST);
        assert_eq!(turns.take(101, now, shortest), shortest);
        assert_eq!(turns.take(100, now + LONGEST, shortest), shortest);
    }
}
