//! Which runs are made.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::lifecycle::Recording;
use crate::scenario::Scenario;
use crate::stage::Stages;
use crate::trials::{Trial, Verdict};

/// Some writes depend on timing, so a run that misses its write gets more chances.
const ATTEMPTS: usize = 3;
const SAMPLED_PER_FAULT: usize = 2;
const SAMPLED_PER_KIND: usize = 3;

pub struct Run {
    pub stages: Rc<Stages>,
    pub scenario: Rc<Scenario>,
    pub clean: Rc<Recording>,
    pub trial: Trial,
}

impl Run {
    pub fn name(&self) -> String {
        format!("{}/{}", self.scenario.name, self.trial.name())
    }

    pub async fn make(&self) -> Result<Verdict> {
        for _ in 0..ATTEMPTS {
            if Box::pin(self.trial.run(&self.stages, &self.scenario, &self.clean)).await? == Verdict::Passed {
                return Ok(Verdict::Passed);
            }
        }
        Ok(Verdict::NotReached)
    }
}

pub fn choose_scenarios(mut all: Vec<Scenario>, patterns: &[String]) -> Result<Vec<Scenario>> {
    let kinds: Vec<_> = patterns.iter().filter_map(|pattern| pattern.split('/').next()).collect();
    let known: Vec<_> = all.iter().map(|scenario| scenario.name).collect();
    for kind in &kinds {
        ensure!(
            *kind == "*" || known.contains(kind),
            "there is no kind {kind}; the kinds are {}",
            known.join(", ")
        );
    }
    all.retain(|scenario| kinds.is_empty() || kinds.iter().any(|kind| matches(kind, scenario.name)));
    Ok(all)
}

pub fn choose_runs(runs: &mut Vec<Run>, patterns: &[String]) -> Result<()> {
    for pattern in patterns {
        ensure!(
            runs.iter().any(|run| matches(pattern, &run.name())),
            "no run is named {pattern}; see --list"
        );
    }
    runs.retain(|run| patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, &run.name())));
    Ok(())
}

/// The seed in a name such as `entanglement/edits/7`, so that the name alone repeats that run.
pub fn named_seed(patterns: &[String]) -> Option<u64> {
    patterns.iter().find_map(|pattern| pattern.split_once("/edits/")?.1.parse().ok())
}

/// Keeps each kind's dry run and search for secrets, a few more runs of each kind, and a few of each fault.
pub fn sample(runs: &mut Vec<Run>, seed: u64) {
    runs.retain(|run| !matches!(&run.trial, Trial::Write(write, _) if is_repeated_report(write)));
    // A run's rank depends on its name alone, so a write that comes and goes leaves the rest of the sample alone.
    runs.sort_by_cached_key(|run| {
        run.name().bytes().fold(seed, |rank, byte| fastrand::Rng::with_seed(rank ^ u64::from(byte)).u64(..))
    });
    let mut counts = HashMap::new();
    let mut is_among_first =
        |group, most| *counts.entry(group).and_modify(|it| *it += 1).or_insert(1) <= most;
    runs.retain(|run| {
        matches!(run.trial, Trial::DryRun | Trial::Secrets)
            || is_among_first(run.trial.family(), SAMPLED_PER_FAULT)
            || !run.trial.is_slow()
                && is_among_first(run.scenario.name, run.scenario.sampled.unwrap_or(SAMPLED_PER_KIND))
    });
}

/// Timing decides whether a step has a second status or event, so a fault there may never strike. The sample
/// allows only one such miss, and takes other writes in their place.
fn is_repeated_report(write: &str) -> bool {
    (write.contains("/status-") || write.contains("/event-")) && !write.ends_with(".1")
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = name.split('/');
    pattern
        .split_terminator('/')
        .all(|wanted| parts.next().is_some_and(|part| wanted == "*" || wanted == part))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_matches_whole_parts_from_the_start() {
        for (pattern, expected) in [
            ("container", true),
            ("container/", true),
            ("container/create/post-lxc.1/500", true),
            ("*/*/*/500", true),
            ("contain", false),
            ("create", false),
            ("container/create/post-lxc.1/500/more", false),
        ] {
            assert_eq!(super::matches(pattern, "container/create/post-lxc.1/500"), expected, "{pattern}");
        }
    }
}
