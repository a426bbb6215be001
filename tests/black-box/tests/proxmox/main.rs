//! proxmox-operator against a real API server and the Proxmox simulator.

mod bad_input;
mod connections;
mod crashes;
mod images;
mod lifecycle;
mod modes;
mod ownership;
mod takeover;
mod world;
