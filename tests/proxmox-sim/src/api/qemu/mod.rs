//! `/nodes/{node}/qemu`: virtual machines.

mod access;
pub mod agent;
pub mod clone;
pub mod config;
pub mod create;
pub mod destroy;
mod drives;
pub mod hardware;
pub mod migrate;
mod options;
mod pending;
pub mod power;
pub mod resize;
pub mod template;
