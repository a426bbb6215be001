//! The kinds of `proxmox.alperen.cloud`.

mod connection;
mod container;
mod guest;

pub use connection::{ProxmoxConnection, ProxmoxConnectionSpec, SecretKey};
pub use container::{Container, ContainerSpec, Image, container_crd};
pub use guest::{ConnectionRef, GuestStatus};
