//! The simulator as a client sees it.

mod access;
mod client;
mod config;
mod containers;
mod content;
mod faults;
mod ha;
mod lifecycle;
mod moves;
mod programs;
mod protocol;
mod restores;
mod snapshots;
mod uploads;
mod vm_config;
mod vm_lifecycle;
