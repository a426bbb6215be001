//! Mirrors Cluster API clusters into the CloudStack Kubernetes Service (CKS). A cluster's record there is its *entry*.

pub mod cluster;
pub mod machine;
