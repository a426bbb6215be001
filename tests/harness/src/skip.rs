//! Tests that this machine cannot run.

use std::{fs::OpenOptions, io::Write, path::PathBuf};

use crate::env;

/// Records that `test` cannot run here and why, so that `cargo xtask test` names it. The test then returns.
///
/// # Panics
///
/// Under `CI=true`, where a skipped test is a failure, and when the skip cannot be recorded.
pub fn skip(test: &str, why: &str) {
    assert!(
        !std::env::var("CI").is_ok_and(|ci| ci == "true"),
        "CI=true allows no skipped test. {test}: {why}"
    );
    record(test, why);
}

/// The folder in [`env::UPSTREAM_DATA`]. Without it, the calling test is recorded as not run.
///
/// That is no failure under `CI=true`, because the data is not part of this repository.
pub fn upstream_data() -> Option<PathBuf> {
    let folder = env::path(env::UPSTREAM_DATA);
    if folder.is_none() {
        record(&current_test(), &format!("{} is not set", env::UPSTREAM_DATA));
    }
    folder
}

/// The test runner names each thread after its test.
pub(crate) fn current_test() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}

fn record(test: &str, why: &str) {
    let line = format!("{test}: {}\n", why.replace('\n', " "));
    // Writing to the stream itself gets past the test runner, which hides what a passing test prints.
    let _ = write!(std::io::stderr(), "skipped {line}");
    if let Some(log) = env::path(env::SKIP_LOG) {
        let file = OpenOptions::new().create(true).append(true).open(&log);
        if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
            panic!("cannot record a skipped test in {}: {error}", log.display());
        }
    }
}
