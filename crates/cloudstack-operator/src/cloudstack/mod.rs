//! A client for the CloudStack API. It knows nothing of Kubernetes.

mod cks;
mod client;
mod clients;
mod clock;
mod error;
mod identity;
mod reply;
mod signature;

pub use cks::{Entry, Job, NewEntry, is_uuid};
pub use client::{Client, Endpoint, Keys, REQUEST_LIFETIME};
pub use clients::Clients;
pub use error::Error;
pub use identity::Tenant;
