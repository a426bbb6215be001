//! The `token` command.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::edgevpn::token;
use crate::workload::secret;

/// Print a Secret with the token of a new network
#[derive(clap::Args)]
pub struct NewToken {
    /// The Secret's name.
    #[arg(long, default_value = "network")]
    name: String,
}

pub async fn print(flags: NewToken) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": flags.name},
        "stringData": {secret::KEY: token::generate()?},
    });
    Ok(write!(std::io::stdout(), "{}", serde_saphyr::to_string(&secret)?)?)
}
