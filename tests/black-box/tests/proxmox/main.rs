//! proxmox-operator against a real API server and the Proxmox simulator.

mod archives;
mod bad_input;
mod certificates;
mod connections;
mod crashes;
mod downloads;
mod faults;
mod fleet;
mod images;
mod lifecycle;
mod machines;
mod modes;
mod ownership;
mod privileges;
mod prunes;
mod rollouts;
mod samples;
mod sets;
mod snapshots;
mod takeover;
mod templates;
mod tenants;
mod world;
