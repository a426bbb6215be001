//! The times at which an upgrade may start.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reconcile_core::Outcome;

use crate::api::MaintenanceWindow;

const DAY: i64 = 24 * 3600;
const WEEK: i64 = 7 * DAY;
/// Unix time starts on a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;

pub struct Window {
    /// Seconds since the start of Monday. Never empty.
    openings: Vec<i64>,
    length: i64,
}

impl Window {
    pub fn parse(window: &MaintenanceWindow) -> Result<Self, Outcome> {
        let days: Vec<i64> = match &window.days {
            Some(days) => days.iter().map(|&day| day as i64).collect(),
            None => (0..7).collect(),
        };
        let (Some(start), Some(end), false) = (seconds(&window.start), seconds(&window.end), days.is_empty())
        else {
            let message = "spec.maintenanceWindow needs start and end as HH:MM, and days must not be empty";
            return Err(Outcome::stalled("InvalidSpec", message));
        };
        let length = if end > start { end - start } else { end + DAY - start };
        Ok(Self { openings: days.iter().map(|day| day * DAY + start).collect(), length })
    }

    /// Holds `action` back while the window is closed.
    pub fn closed(&self, now: Timestamp, action: &str) -> Option<Outcome> {
        let wait = self.closed_for(now)?;
        let opening = Timestamp::from_second(now.as_second() + wait).unwrap_or(now);
        let message = format!("The maintenance window opens at {opening}. Then will {action}");
        let wait = Duration::from_secs(wait.unsigned_abs());
        Some(Outcome::waiting("OutsideMaintenanceWindow", message).recheck_after(wait))
    }

    /// The seconds until the window opens, or `None` while it is open.
    fn closed_for(&self, now: Timestamp) -> Option<i64> {
        let since = |opening: &i64| (now.as_second() - FIRST_MONDAY - opening).rem_euclid(WEEK);
        if self.openings.iter().any(|opening| since(opening) < self.length) {
            return None;
        }
        self.openings.iter().map(|opening| WEEK - since(opening)).min()
    }
}

fn seconds(time: &str) -> Option<i64> {
    let (hours, minutes) = time.split_once(':')?;
    let part = |text: &str, limit| text.parse::<u8>().ok().filter(|&number| number < limit).map(i64::from);
    Some(part(hours, 24)? * 3600 + part(minutes, 60)? * 60)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn window(days: Value, start: &str, end: &str) -> Result<Window, Outcome> {
        Window::parse(&from_value(json!({"days": days, "start": start, "end": end})).unwrap())
    }

    #[test]
    fn a_window_includes_its_start_and_may_cross_midnight() {
        // 4 January 2026 is a Sunday.
        for (days, start, end, now, opens) in [
            (json!(["Sunday"]), "22:00", "02:00", "04T21:59:59", Some("04T22:00")),
            (json!(["Sunday"]), "22:00", "02:00", "04T22:00:00", None),
            (json!(["Sunday"]), "22:00", "02:00", "05T01:59:59", None),
            (json!(["Sunday"]), "22:00", "02:00", "05T02:00:00", Some("11T22:00")),
            (json!(["Sunday"]), "22:00", "02:00", "04T01:00:00", Some("04T22:00")),
            (json!(["Friday", "Tuesday"]), "00:00", "00:00", "06T23:59:59", None),
            (json!(["Friday", "Tuesday"]), "00:00", "00:00", "07T00:00:00", Some("09T00:00")),
            (Value::Null, "09:30", "10:00", "07T10:00:00", Some("08T09:30")),
        ] {
            let answer =
                window(days, start, end).unwrap().closed(format!("2026-01-{now}Z").parse().unwrap(), "go");
            let expected =
                opens.map(|at| format!("The maintenance window opens at 2026-01-{at}:00Z. Then will go"));
            assert_eq!(answer.map(|outcome| outcome.to_string()), expected, "{now}");
        }
    }

    #[test]
    fn a_window_that_cannot_be_read_is_not_taken_as_open() {
        for (days, start) in [(json!([]), "01:00"), (Value::Null, "24:00"), (Value::Null, "1pm")] {
            assert!(window(days, start, "02:00").is_err(), "{start}");
        }
    }

    proptest::proptest! {
        #[test]
        fn only_a_time_of_day_is_read(hours in 0..100i64, minutes in 0..100i64) {
            let expected = (hours < 24 && minutes < 60).then_some(hours * 3600 + minutes * 60);
            assert_eq!(seconds(&format!("{hours:02}:{minutes:02}")), expected);
        }
    }
}
