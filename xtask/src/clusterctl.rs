//! `cargo xtask clusterctl`

use std::path::PathBuf;

use anyhow::Result;
use harness::cluster_api::Release;

#[derive(clap::Args)]
pub struct Args {
    /// The operator's image, with its registry and without a tag.
    #[arg(long)]
    image: String,
    /// The version of the release, which is also the image's tag.
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    version: String,
    /// The folder that gets `infrastructure-cloudstack/vVERSION`, the layout of a local repository.
    #[arg(long, default_value = "target/clusterctl")]
    output: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    let release = Release { image: args.image, version: args.version.trim_start_matches('v').to_owned() };
    let components = std::path::absolute(release.write(&args.output).await?)?;
    println!("Add this to clusterctl.yaml:\n");
    println!(
        "providers:\n  - name: cloudstack\n    type: InfrastructureProvider\n    url: {}",
        components.display()
    );
    Ok(())
}
