//! Durations on the command line.

use std::time::Duration;

/// Reads a flag such as `90s` or `1h30m`, for `#[arg(value_parser = parse_duration)]`.
///
/// # Errors
///
/// The unit is missing, or the duration is under 100 ms or over a year.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(365 * 24 * 3600);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| sensible.contains(duration));
    // `1M` would be a month, and whoever types it means a minute.
    parsed
        .filter(|_| !text.contains('M'))
        .ok_or("give a duration between 100ms and a year, with its unit, such as 90s or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_duration_is_read_as_go_prints_it(hours in 0..999u64, minutes in 0..60u64, seconds in 1..60u64) {
            let expected = Duration::from_secs(hours * 3600 + minutes * 60 + seconds);
            assert_eq!(parse_duration(&format!("{hours}h{minutes}m{seconds}s")), Ok(expected));
        }

        #[test]
        fn no_duration_is_short_enough_to_spin(text in "([0-9.]{1,22}[a-zM ]{0,2}){1,3}") {
            assert!(parse_duration(&text).unwrap_or(Duration::MAX) >= Duration::from_millis(100));
        }
    }
}
