//! The kinds of `infrastructure.cluster.x-k8s.io`.
//!
//! Their CRDs are CAPC's, so these types have no schema and hold only the fields that are used here. As in
//! Go, an empty text means the same as an absent one.

mod cluster;
mod failure_domain;
mod machine;

pub use cluster::CloudStackCluster;
pub use failure_domain::{CloudStackFailureDomain, FailureDomainSpec, SecretReference};
pub use machine::CloudStackMachine;
