//! The command `check`.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use crate::access;
use crate::cloudstack::{COMMANDS, Clients, Tenant};

/// Reports CloudStack's version, and the commands that a Secret's user lacks. It changes nothing.
#[derive(clap::Args)]
pub struct Check {
    /// The Secret with api-url, api-key and secret-key.
    #[arg(default_value = "cloudstack-credentials")]
    secret: String,
    /// The Secret's namespace. Default: the kubeconfig's.
    #[arg(long, short)]
    namespace: Option<String>,
}

pub async fn run(check: Check) -> Result<()> {
    let kubernetes = Client::try_default().await.context("Connecting to Kubernetes")?;
    let namespace = check.namespace.unwrap_or_else(|| kubernetes.default_namespace().to_owned());
    let title = format!("Secret {namespace}/{}", check.secret);
    let secret = Api::<Secret>::namespaced(kubernetes, &namespace).get_opt(&check.secret).await;
    let secret = secret
        .with_context(|| format!("Reading {title}"))?
        .with_context(|| format!("{title} does not exist"))?;
    let values = secret.data.iter().flatten().map(|(key, value)| (key.as_str(), value.0.as_slice()));
    let endpoint = access::parse(&values.collect()).map_err(|problem| anyhow!("{title} {problem}"))?;

    let client = Clients::new(Default::default()).get(endpoint, Tenant::default()).await?;
    println!("CloudStack {}", client.version().await?);
    let lacking = lacking(&client.allowed_commands().await?);
    for (feature, commands) in &lacking {
        match commands.as_slice() {
            [] => println!("{feature}: allowed"),
            commands => println!("{feature}: the role lacks {}", commands.join(", ")),
        }
    }
    // The other features are optional.
    ensure!(lacking[0].1.is_empty(), "this user cannot run machines; add the commands to its role");
    Ok(())
}

fn lacking(allowed: &[String]) -> Vec<(&'static str, Vec<&'static str>)> {
    let is_lacking = |command: &&str| !allowed.iter().any(|allowed| allowed == command);
    COMMANDS
        .iter()
        .map(|(feature, commands)| (*feature, commands.iter().copied().filter(is_lacking).collect()))
        .collect()
}
