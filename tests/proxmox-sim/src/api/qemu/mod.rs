//! `/nodes/{node}/qemu`: virtual machines.

mod access;
pub mod agent;
pub mod clone;
pub mod config;
pub mod create;
pub mod destroy;
mod drives;
pub mod hardware;
pub mod move_disk;
mod options;
mod pending;
pub mod power;
pub mod resize;
mod restore;
pub mod template;
