//! The kinds of `infrastructure.cluster.x-k8s.io`. As in Go, an empty text means the same as an absent one.

mod affinity_group;
mod cluster;
mod common;
pub mod crds;
mod failure_domain;
mod isolated_network;
mod machine;
mod unused;

pub use affinity_group::{AffinityGroupSpec, CloudStackAffinityGroup};
pub use cluster::{CloudStackCluster, ClusterSpec};
pub use common::Endpoint;
pub use failure_domain::{CloudStackFailureDomain, FailureDomainSpec, SecretReference, Zone};
pub use isolated_network::{CloudStackIsolatedNetwork, IsolatedNetworkSpec};
pub use machine::{
    CloudStackMachine, CloudStackMachineTemplate, MachineSpec, MachineTemplateStatus, NodeInfo,
};
