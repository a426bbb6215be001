//! Pauses between tries.

use std::time::Duration;

/// The pause after `failures` failures in a row: it doubles from `first` up to `most`, less up to a fifth.
pub(crate) fn backoff(failures: u32, first: Duration, most: Duration) -> Duration {
    jittered(first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(most))
}

/// Spreads out objects that would otherwise all fall due together. It never lengthens the period.
pub(crate) fn jittered(period: Duration) -> Duration {
    period.mul_f64(1.0 - 0.2 * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        for (failures, seconds) in [(1, 1.0), (2, 2.0), (5, 16.0), (7, 60.0), (u32::MAX, 60.0)] {
            let pause = backoff(failures, Duration::from_secs(1), Duration::from_secs(60)).as_secs_f64();
            assert!((seconds * 0.8..=seconds).contains(&pause), "{failures}: {pause}");
        }
    }
}
