//! A client for the CloudStack API. It knows nothing of Kubernetes.

mod catalog;
mod change;
mod cks;
mod client;
mod clients;
mod clock;
pub mod compute;
mod error;
mod identity;
pub mod network;
mod reply;
mod role;
mod signature;

pub use catalog::{Named, Offering, Reference, Template};
pub use change::Change;
pub use cks::{Entry, Job, NewEntry, is_uuid};
pub use client::{Client, Endpoint, Keys, REQUEST_LIFETIME};
pub use clients::Clients;
pub use error::Error;
pub use identity::Tenant;
pub use role::COMMANDS;
