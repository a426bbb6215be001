//! A SwiftUser and a SwiftBucket through the real kubelet and the real image.

use std::time::{Duration, Instant};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use black_box::finish;
use harness::within;
use serde_json::json;

use super::store::Store;

const STATUS_OF_TOKEN: &str = "import sys, requests
print(requests.head(sys.argv[1], headers={'X-Auth-Token': sys.argv[2]}).status_code)";
const LOG_IN: &str = "import sys, swiftclient
print(*swiftclient.get_auth(*sys.argv[1:]))";

pub async fn stock_clients_work_and_a_deleted_user_is_out_within_a_minute(store: &Store) -> Result<()> {
    let ns = &store.ns;
    for (kind, name, spec) in
        [("SwiftUser", "app", json!({})), ("SwiftBucket", "photos", json!({"owner": "app"}))]
    {
        let api = "swift.openstack.org/v1beta1";
        ns.apply_object(json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}))
            .await?;
        ns.wait_ready(kind, name).await?;
    }
    let secret = ns.get("Secret", "app-s3").await?;
    // The node resolves no names, so clients get the Service's address.
    let host = format!("swift-public.{}.svc", ns.name());
    let address = store.address().await?;
    let variable = |name: &str| {
        let bytes = BASE64_STANDARD.decode(secret["data"][name].as_str().unwrap_or_default())?;
        anyhow::Ok(String::from_utf8(bytes)?.replace(&host, &address))
    };

    let home = tempfile::tempdir()?;
    let programs = tokio::task::spawn_blocking(harness::s3_clients).await??;
    let with_key = async |program: &str| {
        let mut client = store.node()?.command(programs.join(program));
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_REGION"] {
            client.env(name, variable(name)?);
        }
        client.env("HOME", home.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        anyhow::Ok(client)
    };
    black_box::s3::round_trip_with_each_client(&variable("AWS_ENDPOINT_URL")?, home.path(), with_key).await?;

    let mut log_in = store.python()?;
    log_in.args(["-c", LOG_IN, &variable("ST_AUTH")?, &variable("ST_USER")?, &variable("ST_KEY")?]);
    let session = finish(log_in).await?;
    let (account, token) = session.trim().split_once(' ').unwrap_or_default();
    let status = async || {
        let mut head = store.python()?;
        head.args(["-c", STATUS_OF_TOKEN, &format!("{account}/photos/single.jpg"), token]);
        anyhow::Ok(finish(head).await?.trim().to_owned())
    };
    assert_eq!(status().await?, "200");
    ns.delete("SwiftUser", "app").await?;
    let deleted = Instant::now();
    within(Duration::from_secs(60), "the token to end", async || Ok(status().await? == "401")).await?;
    store.note(&format!("a deleted user's token ended after {} s", deleted.elapsed().as_secs()));

    ns.patch("SwiftBucket", "photos", json!({"spec": {"deletionPolicy": "Delete"}})).await?;
    ns.delete("SwiftBucket", "photos").await?;
    ns.wait_gone("SwiftBucket", "photos").await
}
