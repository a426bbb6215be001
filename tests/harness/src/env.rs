//! The environment variables that steer the harness. None is needed for a plain `cargo test`.

use std::path::PathBuf;

/// Names the kubeconfig of a cluster to use in place of the shared ones. `KUBECONFIG` is never read.
pub const KUBECONFIG: &str = "HARNESS_KUBECONFIG";

/// Names a folder of ready operator binaries, so that the harness builds none.
pub const BIN_DIR: &str = "HARNESS_BIN_DIR";

/// Names a file to which [`skip`](crate::skip) appends a line for each skipped test.
pub const SKIP_LOG: &str = "HARNESS_SKIP_LOG";

/// Names the folder in which installed programs are kept.
pub const CACHE_DIR: &str = "HARNESS_CACHE_DIR";

/// Names a folder with the backends' API schemas and the Go operators' CRDs and samples.
pub const UPSTREAM_DATA: &str = "UPSTREAM_DATA";

/// The path in a variable, unless it is unset or empty.
pub(crate) fn path(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
