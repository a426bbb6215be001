//! The count of runs and failures.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use crate::trials::Verdict;

#[derive(Default)]
pub struct Report(RefCell<BTreeMap<&'static str, Tally>>);

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
    not_reached: Vec<String>,
}

impl Report {
    /// Counts a run, and prints a failure at once.
    pub fn add(&self, kind: &'static str, run: &str, result: &Result<Verdict>) {
        let mut kinds = self.0.borrow_mut();
        let tally = kinds.entry(kind).or_default();
        match result {
            Ok(Verdict::Passed) => tally.passed += 1,
            Ok(Verdict::NotReached) => tally.not_reached.push(run.to_owned()),
            Err(error) => {
                println!("\nFAILED {run}: {error:#}\n");
                tally.failed.push(run.to_owned());
            }
        }
        let made: usize = kinds.values().map(|tally| tally.row()[0]).sum();
        if made.is_multiple_of(100) {
            println!("{made} runs made");
        }
    }

    /// A sweep in which many faults never struck has proved too little to pass.
    pub fn is_success(&self) -> bool {
        let [runs, _, failed, not_reached] = self.total();
        failed == 0 && not_reached <= most_not_reached(runs)
    }

    fn total(&self) -> [usize; 4] {
        std::array::from_fn(|column| self.0.borrow().values().map(|tally| tally.row()[column]).sum())
    }
}

/// None of fewer than 100 runs, one of up to 599, and one more for each further 500.
fn most_not_reached(runs: usize) -> usize {
    (runs + 400) / 500
}

impl Tally {
    fn row(&self) -> [usize; 4] {
        let (failed, not_reached) = (self.failed.len(), self.not_reached.len());
        [self.passed + failed + not_reached, self.passed, failed, not_reached]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = self.0.borrow();
        for tally in kinds.values() {
            tally.not_reached.iter().try_for_each(|run| writeln!(f, "not reached  {run}"))?;
            tally.failed.iter().try_for_each(|run| writeln!(f, "failed       {run}"))?;
        }
        writeln!(f, "{:<28}{:>6}{:>8}{:>8}{:>13}", "kind", "runs", "passed", "failed", "not reached")?;
        let rows = kinds.iter().map(|(kind, tally)| (*kind, tally.row())).chain([("all", self.total())]);
        for (kind, [runs, passed, failed, not_reached]) in rows {
            writeln!(f, "{kind:<28}{runs:>6}{passed:>8}{failed:>8}{not_reached:>13}")?;
        }
        Ok(())
    }
}
