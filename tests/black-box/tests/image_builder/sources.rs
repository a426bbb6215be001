//! DebianRepositorySource.

use black_box::repository::Repository;

use super::*;

#[tokio::test]
async fn an_index_is_read_in_every_form_and_an_error_keeps_the_list() -> Result<()> {
    let Some(repository) = Repository::start().await? else { return Ok(()) };
    for version in ["1.34.10-1.1", "1.34.9-1.1", "1.34.9-2.1", "1.35.0~rc.1-1.1", "2-1"] {
        repository.add("kubeadm", version, "amd64")?;
    }
    repository.add("kubeadm", "1.36.0-1.1", "arm64")?;
    repository.add("kubelet", "1.37.0-1.1", "amd64")?;
    repository.publish("cat")?;
    let ns = Cluster::shared().await?.namespace().await?;
    let operator = restless().start(&ns).await?;
    ns.apply_object(source(&repository.url.replace("//", "//me:hunter2@"))).await?;
    let listed = ns.wait_ready(SOURCE, "a").await?["status"].take();
    assert_eq!(listed["versions"], json!(["v1.34.9", "v1.34.10", "v1.35.0-rc.1"]));
    assert_eq!(listed["packageVersions"]["v1.34.9"], "1.34.9-2.1");
    operator.wait_at_rest("debianrepositorysource").await?;
    assert_eq!(repository.downloads(), 1);

    for (body, reason, cause, packer) in [
        (None, "ListVersionsFailed", "403", "gzip"),
        (Some("<html>Sign in</html>"), "ListVersionsFailed", "not a Packages file", "xz"),
        (Some(""), "NoVersions", "no kubeadm", "xz --check=sha256 --block-size=512"),
    ] {
        repository.serve(body.map(str::as_bytes));
        assert_eq!(wait_says(&ns, SOURCE, reason, cause).await?["status"]["versions"], listed["versions"]);
        repository.publish(packer)?;
        assert_eq!(ns.wait_ready(SOURCE, "a").await?["status"]["packageVersions"], listed["packageVersions"]);
    }

    edit(&ns, SOURCE, json!({"architecture": null})).await?;
    wait_says(&ns, SOURCE, "VersionsListed", "v1.36.0").await?;
    edit(&ns, SOURCE, json!({"url": "http://me:hunter2@127.0.0.1:port/Packages"})).await?;
    wait_says(&ns, SOURCE, "InvalidSpec", "spec.url").await?;
    assert!(!operator.logs().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn credentials_come_from_a_secret_and_stay_with_their_server() -> Result<()> {
    let Some(repository) = Repository::start().await? else { return Ok(()) };
    let Some(other) = Repository::start().await? else { return Ok(()) };
    repository.add("kubeadm", "1.34.3-1.1", "amd64")?;
    repository.publish("cat")?;
    repository.require("Basic bWU6aHVudGVyMg==");
    let (ns, operator) = start().await?;
    let secret = async |data| {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data});
        if ns.try_get("Secret", "login").await?.is_some() {
            ns.replace_object(secret).await
        } else {
            ns.apply_object(secret).await
        }
    };
    ns.apply_object(with(source(&repository.url), "spec.secretRef", json!({"name": "login"}))).await?;
    wait_says(&ns, SOURCE, "SecretNotFound", "spec.secretRef").await?;
    secret(json!({"user": "me"})).await?;
    wait_says(&ns, SOURCE, "InvalidSecret", "username and password").await?;
    secret(json!({"username": "me", "password": "hunter2\n"})).await?;
    wait_says(&ns, SOURCE, "VersionsListed", "v1.34.3").await?;

    // A source without the Secret gets nothing from what the first one fetched.
    ns.apply_object(with(source(&repository.url), "metadata.name", json!("b"))).await?;
    let refused = ns.wait_condition(SOURCE, "b", "Ready", "False", "ListVersionsFailed").await?;
    assert!(refused["status"]["versions"].is_null() && message(&refused).contains("401"), "{refused}");

    secret(json!({"token": "hunter2"})).await?;
    wait_says(&ns, SOURCE, "ListVersionsFailed", "401").await?;
    repository.require("Bearer hunter2");
    wait_says(&ns, SOURCE, "VersionsListed", "").await?;
    edit(&ns, SOURCE, json!({"url": other.leading_to(&repository)})).await?;
    wait_says(&ns, SOURCE, "ListVersionsFailed", "401").await?;
    assert!(!operator.logs().contains("hunter2"));
    Ok(())
}
