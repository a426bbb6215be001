//! Stock S3 clients, with nothing but the variables in a SwiftUser's Secret.

use std::path::Path;

use super::*;

const CALLS: &str = include_str!("s3_calls.py");

/// A program whose whole environment is the user's Secret. No client is left to look for other credentials.
async fn client(swift: &Loopback, user: &str, program: impl AsRef<Path>) -> Result<Command> {
    swift.ns.wait_ready("SwiftUser", user).await?;
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("HOME", swift.scratch()).env("AWS_EC2_METADATA_DISABLED", "true");
    command.current_dir(swift.scratch());
    for (name, value) in
        swift.ns.get("Secret", &format!("{user}-s3")).await?["data"].as_object().into_iter().flatten()
    {
        command.env(name, String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?)?);
    }
    Ok(command)
}

#[tokio::test]
async fn the_aws_cli_rclone_and_restic_work_with_their_defaults() -> Result<()> {
    const TEST: &str = "stock S3 clients";
    let programs = tokio::task::spawn_blocking(harness::s3_clients).await?;
    let Ok(programs) = programs.inspect_err(|error| harness::skip(TEST, &format!("{error:#}"))) else {
        return Ok(());
    };
    let ns = namespace().await?;
    let _operator = operator().start(&ns).await?;
    let Some(swift) = Loopback::start(TEST, &ns, json!({})).await? else { return Ok(()) };
    let example =
        std::fs::read_to_string(harness::workspace::root().join(EXAMPLES).join("tenant/photos.yaml"))?;
    ns.apply(&example.replace("storeNamespace: swift", &format!("storeNamespace: {}", ns.name()))).await?;
    ns.wait_ready("SwiftBucket", "photos").await?;
    let with_key = async |program: &str| client(&swift, "app", programs.join(program)).await;
    black_box::s3::round_trip_with_each_client(&swift.url, swift.scratch(), with_key).await?;
    let log = swift.whole_log()?;
    assert!(!log.contains("Traceback") && !log.contains("No implementation"), "{log}");
    Ok(())
}

#[tokio::test]
async fn s3_has_what_the_docs_say_and_overwritten_parts_go_only_if_nothing_else_uses_them() -> Result<()> {
    let ns = namespace().await?;
    let _operator = operator().start(&ns).await?;
    let spec = json!({"bucketDomains": ["s3.example.com"]});
    let Some(swift) = Loopback::start("S3's calls", &ns, spec).await? else { return Ok(()) };
    ns.apply_object(resource("SwiftUser", "owner", json!({"role": "Owner"}))).await?;
    let python = async |arguments: &[&str]| {
        let mut command = client(&swift, "owner", &swift.python).await?;
        command.args(["-c", CALLS]).args(arguments);
        finish(command).await
    };
    python(&["table", &harness::workspace::root().join("docs/swift/s3.md").to_string_lossy()]).await?;

    let owner = Session::of_user(&swift, &ns, "owner").await?;
    let buckets = ["plain", "shared", "versioned"];
    python(&[&["upload"][..], &buckets].concat()).await?;
    let alias = owner
        .request(Method::PUT, "shared/alias?multipart-manifest=get")
        .header("X-Copy-From", "shared/film");
    assert_eq!(status(alias.header("Content-Length", 0)).await?, 201);
    python(&[&["upload"][..], &buckets].concat()).await?;

    let parts = async |bucket| anyhow::Ok(owner.read(&format!("{bucket}+segments")).await?.lines().count());
    harness::eventually("the old part to expire", async || {
        swift.run_once("update").await?;
        swift.run_once("expire").await?;
        Ok(parts("plain").await? == 1)
    })
    .await?;
    assert_eq!([parts("shared").await?, parts("versioned").await?], [2, 2]);
    for path in ["plain/film", "shared/film", "shared/alias", "versioned/film"] {
        assert_eq!(owner.read(path).await?, "a part");
    }
    let metrics = http().get(format!("{}/metrics", swift.agent_url().await?)).send().await?.text().await?;
    assert!(metrics.contains("\nswift_proxy_leaked_part_bytes_total 6\n"), "{metrics}");

    // S3 allows 10,000 parts, and Swift's default is a tenth of that.
    owner.put("plain/byte", "b").await?;
    let manifest = json!(vec![json!({"path": "plain/byte"}); 10_000]).to_string();
    assert_eq!(owner.put("plain/many?multipart-manifest=put", &manifest).await?, 201);
    Ok(())
}
