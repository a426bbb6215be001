//! cloudstack-operator as the provider, against the simulator. The tests play Cluster API; `cluster_api` runs the real one.

mod backlog;
mod domains;
mod intent;
mod machines;
mod mistakes;
mod networks;
mod older_contract;
mod takeover;
mod world;
