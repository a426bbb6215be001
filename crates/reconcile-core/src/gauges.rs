//! Gauges that an operator derives from its objects.

use std::collections::BTreeMap;
use std::fmt::Write;

/// The samples of one scrape; see [`Reconciler::measure`](crate::Reconciler::measure).
#[derive(Default)]
pub struct Gauges(BTreeMap<String, String>);

impl Gauges {
    /// Adds a sample. `help` is one line, and is taken from a gauge's first sample.
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        // Prometheus reserves this suffix for histograms, and tolerates it elsewhere only without a type.
        let kind = if name.ends_with("_count") { "untyped" } else { "gauge" };
        let family = self
            .0
            .entry(name.to_owned())
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(label, text)| format!(r#"{label}="{}""#, escape(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(family, "{name}{labels} {value}");
    }

    pub(crate) fn render(self) -> String {
        self.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn samples_are_grouped_and_escaped() {
        let mut gauges = super::Gauges::default();
        gauges.add("cores", "Cores.", &[("name", "a\"b")], 2.0);
        gauges.add("a_count", "Things.", &[], 1.0);
        gauges.add("cores", "Cores.", &[("name", "c")], 0.5);
        let expected = "# HELP a_count Things.\n# TYPE a_count untyped\na_count 1\n\
            # HELP cores Cores.\n# TYPE cores gauge\ncores{name=\"a\\\"b\"} 2\ncores{name=\"c\"} 0.5\n";
        assert_eq!(gauges.render(), expected);
    }
}
