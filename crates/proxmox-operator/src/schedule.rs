//! Schedules in the syntax of robfig/cron, which kubemox uses.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::Outcome;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

/// A schedule's times around one moment.
pub struct Times {
    /// The latest one, unless that was before the policy was created.
    pub last: Option<Timestamp>,
    pub next: Timestamp,
}

impl Times {
    /// A pass can come early, and then asks again for what remains.
    pub fn until_next(&self) -> Duration {
        Duration::try_from(self.next.duration_since(Timestamp::now())).unwrap_or_default().max(SHORTEST_PAUSE)
    }
}

/// Checks the schedule `text` in a policy's `field`, which must leave `floor` between its times.
pub fn times(
    field: &str,
    text: &str,
    policy: &impl ResourceExt,
    floor: Duration,
    now: Timestamp,
) -> Result<Times, Outcome> {
    let invalid = |problem: &str| Outcome::stalled("InvalidSpec", format!("{field} {problem}"));
    let now = now.as_second();
    let created = policy.creation_timestamp().map_or(0, |time| time.0.as_second());
    let schedule = Schedule::parse(text, created).map_err(|problem| invalid(&problem))?;
    let next = schedule.next(now).and_then(|next| Timestamp::from_second(next).ok());
    let next = next.ok_or_else(|| invalid("names no real date"))?;
    if schedule.is_faster_than(floor, now) {
        return Err(invalid(&format!(
            "must leave {}s between its times; slow it down, or lower the operator's --min-snapshot-interval",
            floor.as_secs()
        )));
    }
    let last = schedule.last(now).filter(|last| *last > created);
    Ok(Times { last: last.and_then(|last| Timestamp::from_second(last).ok()), next })
}

/// Times are in seconds since 1970.
enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every { seconds: i64, since: i64 },
}

impl Schedule {
    /// `@every` counts from `since`. The error completes a sentence that begins with the field's name.
    fn parse(text: &str, since: i64) -> Result<Self, String> {
        let text = text.trim();
        let (zone, rule) = match text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ=")) {
            Some(rest) => {
                let (name, rule) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                (
                    TimeZone::get(name).map_err(|_| format!("names the unknown time zone {name:?}"))?,
                    rule.trim(),
                )
            }
            None => (TimeZone::UTC, text),
        };
        if let Some(period) = rule.strip_prefix("@every") {
            let period = reconcile_core::parse_duration(period.trim())
                .map_err(|cure| format!("has a bad period; {cure}"))?;
            return Ok(Self::Every { seconds: period.max(Duration::from_secs(1)).as_secs() as i64, since });
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .build();
        let cron = parser.parse(if rule == "@midnight" { "@daily" } else { rule });
        Ok(Self::Cron(
            Box::new(cron.map_err(|error| format!("must be like \"0 3 * * *\" or \"@every 1h\": {error}"))?),
            zone,
        ))
    }

    /// The latest time, up to `now`, at which it was due.
    fn last(&self, now: i64) -> Option<i64> {
        match self {
            Self::Every { seconds, since } => Some(now - (now - since) % seconds).filter(|last| last > since),
            Self::Cron(cron, zone) => {
                let now = jiff::Timestamp::from_second(now).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_previous_occurrence(&now, true).ok()?.timestamp().as_second())
            }
        }
    }

    /// Whether two of its times are less than `interval` apart.
    fn is_faster_than(&self, interval: Duration, now: i64) -> bool {
        // Minutes repeat within an hour, so this many times show the shortest gap among them.
        let times: Vec<_> = std::iter::successors(self.next(now), |time| self.next(*time)).take(62).collect();
        times.windows(2).any(|pair| pair[1].abs_diff(pair[0]) < interval.as_secs())
    }

    /// The first time after `now`. A date such as 30 February has none.
    fn next(&self, now: i64) -> Option<i64> {
        match self {
            Self::Every { seconds, since } => Some(now + seconds - (now - since).rem_euclid(*seconds)),
            Self::Cron(cron, zone) => {
                let now = jiff::Timestamp::from_second(now).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&now, false).ok()?.timestamp().as_second())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> i64 {
        format!("2030-{time}:00Z").parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn each_form_has_its_times() {
        // 10 January 2030 is a Thursday.
        for (text, last, next) in [
            ("*/30 * * * *", "01-10T12:00", "01-10T12:30"),
            ("10/20 12 * * ?", "01-10T12:10", "01-10T12:30"),
            ("0 0 * * 0", "01-06T00:00", "01-13T00:00"),
            ("0 0 9 * SAT", "01-09T00:00", "01-12T00:00"),
            (" @midnight ", "01-10T00:00", "01-11T00:00"),
            ("CRON_TZ=Asia/Tokyo 0 9 * * *", "01-10T00:00", "01-11T00:00"),
            ("@every 1h30m", "01-10T12:00", "01-10T13:30"),
        ] {
            let schedule = Schedule::parse(text, at("01-10T09:00")).unwrap();
            let now = at("01-10T12:10");
            assert_eq!((schedule.last(now), schedule.next(now)), (Some(at(last)), Some(at(next))), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in
            ["", "* * * *", "0 * * * * *", "61 * * * *", "@every", "@every 5", "CRON_TZ=Mars * * * * *"]
        {
            assert!(Schedule::parse(text, 0).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn now_lies_between_last_and_next(text in "(\\*|[0-5]|\\*/[1-9]) (\\*|[0-9]) \\* \\* (\\*|[0-6])|@every [1-9][hms]", now in 1_000_000_000i64..2_000_000_000) {
            let schedule = Schedule::parse(&text, 0).unwrap();
            let (last, next) = (schedule.last(now).unwrap(), schedule.next(now).unwrap());
            assert!(last <= now && now < next && schedule.next(last) == Some(next));
        }
    }
}
