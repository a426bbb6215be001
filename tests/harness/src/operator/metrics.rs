//! Reading values from Prometheus's text format.

/// The sum of the samples of a metric that carry all of `labels`, unless there is none.
pub fn sum(text: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let value = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
        let pairs = format!(",{pairs}");
        let has = |(label, value): &(&str, &str)| pairs.contains(&format!(",{label}={value:?}"));
        (found == name && labels.iter().all(has)).then(|| value.parse::<f64>().ok())?
    };
    text.lines().filter(|line| line.starts_with(name)).filter_map(value).reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::sum;

    #[test]
    fn samples_are_selected_by_whole_names_and_labels() {
        let text = r#"# TYPE passes counter
passes{controller="job",result="error"} 1
passes{controller="job",result="success"} 2
passes{controller="jobs",result="success"} 4
passes{subcontroller="job"} 8
passes_failed 16
"#;
        assert_eq!(sum(text, "passes", &[]), Some(15.0));
        assert_eq!(sum(text, "passes", &[("controller", "job")]), Some(3.0));
        assert_eq!(sum(text, "passes", &[("result", "success"), ("controller", "job")]), Some(2.0));
        assert_eq!(sum(text, "passes_failed", &[]), Some(16.0));
        assert_eq!(sum(text, "passes", &[("controller", "pod")]), None);
    }
}
