//! Talking to the API server, in plain JSON so that no field is lost and no object is unreadable.

pub(crate) mod client;
pub(crate) mod decode;
pub(crate) mod diff;
pub(crate) mod discovery;
pub(crate) mod events;
pub(crate) mod freshness;
mod json;
mod lean;
pub(crate) mod list;
pub(crate) mod managed_fields;
mod server;
pub(crate) mod watch;
pub(crate) mod writer;

pub(crate) use self::json::{is_deleting, is_plain, meta, now, version_number};
pub(crate) use self::lean::Lean;
pub(crate) use self::server::{Address, ApiServer, collection, refusal_code};
