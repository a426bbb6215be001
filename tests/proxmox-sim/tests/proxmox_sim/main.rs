//! The simulator as a client sees it.

mod access;
mod client;
mod config;
mod containers;
mod content;
mod faults;
mod lifecycle;
mod programs;
mod protocol;
mod snapshots;
mod vm_config;
mod vm_lifecycle;
