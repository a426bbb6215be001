//! Drives the simulator over HTTP, as its users do.

mod client;
mod entries;
mod faults;
mod identity;
mod infrastructure;
mod protocol;
mod python;
mod schema;
mod standalone;
