//! The operators of this workspace, as a command line names them.

use anyhow::{Context, Result};

pub const CLOUDSTACK: &str = "cloudstack-operator";
pub const ENTANGLE: &str = "entangle-operator";
pub const IMAGE_BUILDER: &str = "image-builder-operator";
pub const PROXMOX: &str = "proxmox-operator";
pub const SWIFT: &str = "swift-operator";

pub const ALL: [&str; 5] = [CLOUDSTACK, ENTANGLE, IMAGE_BUILDER, PROXMOX, SWIFT];

#[derive(clap::Args)]
pub struct Selection {
    /// Such as `entangle` or `entangle-operator`. Default: all five.
    #[arg(value_name = "OPERATOR", value_parser = parse)]
    operators: Vec<&'static str>,
}

impl Selection {
    /// The full names, each once.
    pub fn names(&self) -> Vec<&'static str> {
        ALL.into_iter().filter(|name| self.operators.is_empty() || self.operators.contains(name)).collect()
    }
}

/// Builds operators with cargo's progress on show.
pub fn build(names: &[&str]) -> Result<()> {
    if std::env::var_os(harness::env::BIN_DIR).is_some_and(|dir| !dir.is_empty()) {
        return Ok(());
    }
    let args: Vec<_> = names.iter().flat_map(|name| ["--bin", name]).collect();
    harness::workspace::build(&args).map(drop)
}

fn parse(text: &str) -> Result<&'static str> {
    let found = ALL.into_iter().find(|name| *name == text || name.strip_suffix("-operator") == Some(text));
    found.with_context(|| format!("the operators are {}", ALL.join(", ")))
}
