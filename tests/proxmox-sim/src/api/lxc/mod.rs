//! `/nodes/{node}/lxc`: containers.

pub mod clone;
pub mod config;
pub mod create;
pub mod destroy;
pub mod interfaces;
pub mod move_volume;
mod options;
pub mod power;
pub mod resize;
mod restore;
