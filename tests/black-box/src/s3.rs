//! The AWS CLI, rclone and restic, as the docs tell people to run them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::finish;

/// Stores files in the bucket `photos` with each client, reads them back and compares them.
///
/// `client` makes the command for a program's name, with a SwiftUser's variables. `dir` is for the files.
pub async fn round_trip_with_each_client(
    url: &str,
    dir: &Path,
    client: impl AsyncFn(&str) -> Result<Command>,
) -> Result<()> {
    // The AWS CLI sends the large one in parts.
    let large: Vec<u8> = (0..9u32 << 18).flat_map(u32::to_le_bytes).collect();
    let files = [("cat.jpg", &large[..1000]), ("film +é.mkv", &large[..])];
    fs::create_dir(dir.join("in"))?;
    for (name, bytes) in files {
        fs::write(dir.join("in").join(name), bytes)?;
    }

    let remote = format!(":s3,provider=Other,env_auth,endpoint='{url}':photos");
    let repository = format!("s3:{url}/photos/backups");
    for line in [
        "aws s3 sync DIR/in s3://photos/aws".to_owned(),
        "aws s3 mv --recursive s3://photos/aws s3://photos/moved".to_owned(),
        "aws s3 sync s3://photos/moved DIR/from-aws".to_owned(),
        format!("rclone copy DIR/in {remote}/rclone"),
        format!("rclone copyto DIR/in/cat.jpg {remote}/single.jpg"),
        format!("rclone copy {remote}/rclone DIR/from-rclone"),
        format!("restic -r {repository} init"),
        format!("restic -r {repository} backup DIR/in"),
        format!("restic -r {repository} restore latest:DIR/in --target DIR/from-restic"),
    ] {
        let mut words = line.split(' ').map(|word| word.replace("DIR", &dir.to_string_lossy()));
        let mut command = client(&words.next().unwrap_or_default()).await?;
        command.args(words).env("RESTIC_PASSWORD", "password");
        finish(command).await.context(line)?;
    }

    for folder in ["from-aws", "from-rclone", "from-restic"] {
        for (name, bytes) in files {
            ensure!(fs::read(dir.join(folder).join(name))? == bytes, "{folder}/{name} differs");
        }
    }
    Ok(())
}
