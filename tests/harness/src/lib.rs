//! Real Kubernetes clusters and operator processes, for the black-box tests and the demo.
//!
//! Objects are plain JSON values, so a test knows no operator's types. Whatever the harness starts ends with
//! the process that started it, however that process ends.
//!
//! ```no_run
//! use harness::{Cluster, Operator};
//! use serde_json::json;
//!
//! # async fn test() -> anyhow::Result<()> {
//! let ns = Cluster::shared().await?.namespace().await?;
//! let operator = Operator::new("entangle-operator").arg("--resync-period=1s").start(&ns).await?;
//!
//! ns.apply_file("deploy/examples/entangle-operator/entanglement.yaml").await?;
//! ns.wait_condition("Entanglement", "web", "Ready", "False", "WaitingForPods").await?;
//!
//! ns.patch("Entanglement", "web", json!({"spec": {"port": "81"}})).await?;
//! ns.wait_for("Service", "web", "the new port", |it| it["spec"]["ports"][0]["port"] == 81).await?;
//!
//! operator.wait_at_rest("entanglement").await?;
//! # Ok(())
//! # }
//! ```

#![deny(missing_docs)]

mod api;
mod audit;
mod cluster;
pub mod cluster_api;
mod control_plane;
mod credentials;
pub mod env;
pub mod images;
mod namespace;
mod node;
mod operator;
mod policies;
mod port;
mod programs;
mod sandbox;
mod skip;
mod status;
mod swift_pods;
mod volumes;
mod wait;
pub mod workspace;

pub use audit::Write;
pub use cluster::Cluster;
pub use namespace::{Namespace, Rights};
pub use nix::sys::signal::Signal;
pub use node::Node;
pub use operator::{Operator, RunningOperator, Usage, print_crds, sum_metric};
pub use port::Port;
pub use programs::{Program, cached, memcached_root, run, s3_clients};
pub use sandbox::log_tail;
pub use skip::{skip, upstream_data};
pub use status::{check_kstatus, condition, current_condition};
pub use swift_pods::{EMPTY_RINGS, SwiftDisk, SwiftPods};
pub use volumes::Volumes;
pub use wait::{Outcome, eventually, within};
