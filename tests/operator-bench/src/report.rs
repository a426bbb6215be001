//! The table of results, in Markdown.

use std::fmt;

/// What one run measured.
#[derive(Debug, Default)]
pub struct Sample {
    pub idle_mib: f64,
    pub peak_mib: f64,
    pub cpu_seconds: f64,
    pub seconds: f64,
    pub writes: usize,
    pub replay_seconds: Option<f64>,
    pub writes_at_rest: Option<usize>,
    pub writes_after_restart: Option<usize>,
    pub slow_edit_ms: Option<f64>,
    pub calls_a_minute: Option<f64>,
    /// Infinite if it never noticed.
    pub seconds_to_notice: Option<f64>,
}

/// The runs of one program with one number of objects.
pub struct Column {
    pub title: String,
    pub samples: Vec<Sample>,
}

impl Column {
    pub fn new(title: String) -> Self {
        Self { title, samples: Vec::new() }
    }
}

/// A title, the number of decimals, and the figure.
type Row = (&'static str, usize, fn(&Sample) -> Option<f64>);

const ROWS: [Row; 11] = [
    ("Idle memory, MiB", 1, |it| Some(it.idle_mib)),
    ("Peak memory, MiB", 1, |it| Some(it.peak_mib)),
    ("Processor time, s", 2, |it| Some(it.cpu_seconds)),
    ("Time to converge, s", 1, |it| Some(it.seconds)),
    ("The same writes from a bare client, s", 1, |it| it.replay_seconds),
    ("Writes to converge", 0, |it| Some(it.writes as f64)),
    ("Writes at rest", 0, |it| Some(it.writes_at_rest? as f64)),
    ("Writes after a restart", 0, |it| Some(it.writes_after_restart? as f64)),
    ("From an edit to its child at the 99th percentile, ms", 0, |it| it.slow_edit_ms),
    ("CloudStack calls a minute at rest", 1, |it| it.calls_a_minute),
    ("Time to notice a stopped VM, s", 1, |it| it.seconds_to_notice),
];

/// Shown as each run ends, so that a benchmark that is cut short has still said something.
impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = ROWS.iter().filter_map(|&(title, decimals, figure)| {
            Some(format!("{title}: {}", number(figure(self)?, decimals)))
        });
        f.write_str(&figures.collect::<Vec<_>>().join("; "))
    }
}

pub fn table(title: &str, columns: &[Column]) -> String {
    let line = |first: &str, cell: &dyn Fn(&Column) -> String| {
        format!("| {first} | {} |\n", columns.iter().map(cell).collect::<Vec<_>>().join(" | "))
    };
    let mut table = line(title, &|column| column.title.clone()) + &line("---", &|_| "---".to_owned());
    let is_measured =
        |(_, _, figure): &Row| columns.iter().flat_map(|it| &it.samples).any(|it| figure(it).is_some());
    for (title, decimals, figure) in ROWS.into_iter().filter(is_measured) {
        table +=
            &line(title, &|column| summary(column.samples.iter().filter_map(figure).collect(), decimals));
    }
    table
}

/// The median, and the range if the runs differ.
fn summary(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    let (Some(low), Some(high)) = (values.first(), values.last()) else { return "-".to_owned() };
    let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
    let [low, median, high] = [*low, median, *high].map(|value| number(value, decimals));
    if low == high { median } else { format!("{median} ({low}–{high})") }
}

fn number(value: f64, decimals: usize) -> String {
    if value.is_finite() { format!("{value:.decimals$}") } else { "never".to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_the_median_with_the_range() {
        assert_eq!(summary(vec![9.0, 1.0, 2.0], 1), "2.0 (1.0–9.0)");
        assert_eq!(summary(vec![1.0, 2.0], 1), "1.5 (1.0–2.0)");
        assert_eq!(summary(vec![1.01, 1.02], 1), "1.0");
        assert_eq!(summary(vec![f64::INFINITY], 1), "never");
        assert_eq!(summary(vec![], 1), "-");
    }

    #[test]
    fn a_run_shows_only_what_it_measured() {
        let shown = Sample { idle_mib: 9.04, writes: 7, ..Sample::default() }.to_string();
        assert!(shown.starts_with("Idle memory, MiB: 9.0; "), "{shown}");
        assert!(shown.ends_with("; Writes to converge: 7") && !shown.contains("bare"), "{shown}");
    }
}
