//! The times at which an image is built again.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::Outcome;

/// However dense a schedule is, this many seconds lie between two builds.
const SHORTEST_PAUSE: i64 = 3600;

pub struct Schedule(Cron);

impl Schedule {
    /// Reads `spec.rebuildSchedule`, which may be empty.
    pub fn parse(text: &str) -> Result<Option<Self>, Outcome> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        let invalid = |problem: String| {
            let message = format!(
                "spec.rebuildSchedule must be five cron fields in UTC, such as \"0 3 * * 6\": {problem}"
            );
            Outcome::stalled("InvalidSpec", message)
        };
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let schedule = Self(parser.parse(text.trim()).map_err(|error| invalid(error.to_string()))?);
        match schedule.next_build(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(Some(schedule)),
            None => Err(invalid("that day never comes".to_owned())),
        }
    }

    pub fn next_build(&self, last_build: Timestamp) -> Option<Timestamp> {
        let earliest = jiff::Timestamp::from_second(last_build.as_second() + SHORTEST_PAUSE).ok()?;
        let next = self.0.find_next_occurrence(&earliest.to_zoned_datetime(TimeZone::UTC), true).ok()?;
        Timestamp::from_second(next.timestamp().as_second()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_build_is_at_least_an_hour_after_the_last() {
        // 3 January 2026 is a Saturday.
        for (text, last, next) in [
            ("0 3 * * 6", "01T12:00", "03T03:00"),
            (" 0 3 * * SAT\n", "03T02:30", "10T03:00"),
            ("* * * * *", "01T12:00", "01T13:00"),
            ("@daily", "01T12:00", "02T00:00"),
        ] {
            let at = |time| format!("2026-01-{time}:00Z").parse::<Timestamp>().unwrap();
            assert_eq!(
                Schedule::parse(text).unwrap().unwrap().next_build(at(last)),
                Some(at(next)),
                "{text}"
            );
        }
    }

    #[test]
    fn a_schedule_that_cannot_work_is_refused() {
        for text in ["weekly", "168h", "* * * * * *", "0 25 * * *", "0 0 30 2 *"] {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }
}
