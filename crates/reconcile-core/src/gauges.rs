//! Gauges that an operator derives from its objects.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use prometheus::{GaugeVec, Opts, TextEncoder};

/// The samples of one scrape; see [`Reconciler::measure`](crate::Reconciler::measure).
#[derive(Default)]
pub struct Gauges(BTreeMap<String, GaugeVec>);

impl Gauges {
    /// Adds a sample. `help` and the names of the labels are taken from a gauge's first sample.
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        if let Err(error) = self.set(name, help, labels, value) {
            tracing::warn!("The gauge {name} is left out: {error}");
        }
    }

    fn set(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) -> prometheus::Result<()> {
        let (label_names, label_values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        if !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), GaugeVec::new(Opts::new(name, help), &label_names)?);
        }
        self.0[name].get_metric_with_label_values(&label_values)?.set(value);
        Ok(())
    }

    pub(crate) fn render(self) -> prometheus::Result<String> {
        let mut all = String::new();
        for (name, gauge) in self.0 {
            let text = TextEncoder::new().encode_to_string(&gauge.collect())?;
            // Prometheus reserves this suffix for histograms, and tolerates it elsewhere only without a type. The
            // library cannot write an untyped metric.
            if name.ends_with("_count") {
                all += &text.replacen(&format!("# TYPE {name} gauge"), &format!("# TYPE {name} untyped"), 1);
            } else {
                all += &text;
            }
        }
        Ok(all)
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
        let text = gauges.render().unwrap();
        let mut lines: Vec<_> = text.lines().collect();
        lines[5..].sort_unstable();
        let expected = "# HELP a_count Things.\n# TYPE a_count untyped\na_count 1\n\
            # HELP cores Cores.\n# TYPE cores gauge\ncores{name=\"a\\\"b\"} 2\ncores{name=\"c\"} 0.5";
        assert_eq!(lines.join("\n"), expected);
    }
}
