//! The simulator as a client sees it.

mod access;
mod client;
mod config;
mod faults;
mod lifecycle;
mod programs;
mod protocol;
