//! SwiftUsers and SwiftBuckets, written by teams with the role `edit` in their own namespaces.

use harness::Rights;

use super::*;

const USER: &str = "SwiftUser";
const BUCKET: &str = "SwiftBucket";

struct Team {
    ns: Namespace,
    store: String,
}

impl Team {
    async fn new(store: &Namespace) -> Result<Self> {
        let ns = store.cluster().namespace().await?.as_user(Rights::new().role("edit")).await?;
        Ok(Self { ns, store: store.name().to_owned() })
    }

    fn manifest(&self, kind: &str, name: &str, mut spec: Value) -> Value {
        spec["storeNamespace"] = self.store.as_str().into();
        resource(kind, name, spec)
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        self.ns.apply_object(self.manifest(kind, name, spec)).await.map(drop)
    }

    async fn ready(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        self.apply(kind, name, spec).await?;
        self.ns.wait_ready(kind, name).await.map(drop)
    }

    async fn user(&self, swift: &Loopback, name: &str, role: &str) -> Result<Session> {
        self.apply(USER, name, json!({"role": role})).await?;
        Session::of_user(swift, &self.ns, name).await
    }

    async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.ns.delete(kind, name).await?;
        self.ns.wait_gone(kind, name).await
    }
}

#[tokio::test]
async fn a_team_gets_what_its_users_and_buckets_say_and_nothing_of_anothers() -> Result<()> {
    let store = Cluster::private_with_crds().await?.namespace().await?;
    let mut operator = operator().all_namespaces().start(&store).await?;
    let (shop, bank) = tokio::try_join!(Team::new(&store), Team::new(&store))?;
    let spec = json!({"tenants": [{"namespace": shop.ns.name()}]});
    let Some(swift) = Loopback::start("Swift's tenants", &store, spec).await? else { return Ok(()) };

    bank.apply(USER, "boss", json!({"role": "Owner"})).await?;
    bank.apply(BUCKET, "photos", json!({})).await?;
    for object in [(USER, "boss"), (BUCKET, "photos")] {
        assert!(why_not(&bank.ns, object, "NotAllowed").await?.contains("spec.swiftProxy.tenants"));
    }
    assert_eq!(bank.ns.try_get("Secret", "boss-s3").await?, None);
    let both = json!([{"namespace": shop.ns.name()}, {"namespace": "*", "quota": "100"}]);
    store.patch(PROXY.0, PROXY.1, json!({"spec": {"tenants": both}})).await?;
    let banker = Session::of_user(&swift, &bank.ns, "boss").await?;

    let boss = shop.user(&swift, "boss", "Owner").await?;
    roles_and_grants(&swift, &shop, &boss, &banker).await?;
    quotas(&swift, &shop, &boss, &banker).await?;
    rotation(&swift, &shop).await?;
    deletions(&shop, &boss).await?;
    peoples_tools(&swift, &shop, &mut operator).await?;
    let boss = Session::of_user(&swift, &shop.ns, "boss").await?;

    store.patch(PROXY.0, PROXY.1, json!({"spec": {"tenants": [{"namespace": shop.ns.name()}]}})).await?;
    banker.wait_status("", 401).await?;
    bank.delete(BUCKET, "photos").await?;

    shop.ready(BUCKET, "photos", json!({"deletionPolicy": "Delete"})).await?;
    store.delete("CustomResourceDefinition", "swiftbuckets.swift.openstack.org").await?;
    store.wait_gone("CustomResourceDefinition", "swiftbuckets.swift.openstack.org").await?;
    assert_eq!(boss.read("photos/cat").await?, "cat", "nobody asked for this bucket to go");
    Ok(())
}

async fn roles_and_grants(swift: &Loopback, shop: &Team, boss: &Session, banker: &Session) -> Result<()> {
    shop.apply(BUCKET, "photos", json!({"owner": "app", "grants": [{"user": "viewer"}]})).await?;
    assert!(why_not(&shop.ns, (BUCKET, "photos"), "UserNotFound").await?.contains("app or viewer"));
    let (writer, reader, app, viewer, member) = tokio::try_join!(
        shop.user(swift, "writer", "ReadWrite"),
        shop.user(swift, "reader", "ReadOnly"),
        shop.user(swift, "app", "Member"),
        shop.user(swift, "viewer", "Member"),
        shop.user(swift, "member", "Member"),
    )?;
    let url = &shop.ns.wait_ready(BUCKET, "photos").await?["status"]["url"];
    assert_eq!(*url, format!("{}/photos", boss.account_url));
    boss.put("photos/cat", "cat").await?;
    boss.put("by-hand", "").await?;
    boss.put("by-hand/cat", "cat").await?;

    let in_shop =
        |other: &Session| Session { account_url: boss.account_url.clone(), token: other.token.clone() };
    let (stranger, admin) = (in_shop(banker), in_shop(&Session::of_admin(swift).await?));
    // Read and write the bucket, read another, make a bucket, change the bucket's metadata, change the account's.
    for (name, session, expected) in [
        ("boss", boss, "yyyyyy"),
        ("writer", &writer, "yyyyyn"),
        ("reader", &reader, "ynynnn"),
        ("app", &app, "yynnnn"),
        ("viewer", &viewer, "ynnnnn"),
        ("member", &member, "nnnnnn"),
        ("stranger", &stranger, "nnnnnn"),
        ("admin", &admin, "nnnnnn"),
    ] {
        let answers = [
            session.status(Method::GET, "photos/cat").await?,
            session.put("photos/new", "new").await?,
            session.status(Method::GET, "by-hand/cat").await?,
            session.put(&format!("of-{name}"), "").await?,
            session.status(Method::POST, "photos").await?,
            session.status(Method::POST, "").await?,
        ];
        let letter = |status| {
            if status == 403 {
                'n'
            } else if status / 100 == 2 {
                'y'
            } else {
                '?'
            }
        };
        assert_eq!(String::from_iter(answers.map(letter)), expected, "{name}: {answers:?}");
    }
    let copy = app.request(Method::PUT, "photos/stolen").header("X-Copy-From", "by-hand/cat");
    assert_eq!(status(copy.header("Content-Length", 0)).await?, 403);

    shop.ready(BUCKET, "photos", json!({"owner": "app"})).await?;
    viewer.wait_status("photos/cat", 403).await?;
    shop.ready(USER, "writer", json!({"role": "ReadOnly"})).await?;
    assert_eq!(writer.put("photos/new", "new").await?, 401);
    shop.delete(USER, "reader").await?;
    reader.wait_status("photos/cat", 401).await
}

async fn quotas(swift: &Loopback, shop: &Team, boss: &Session, banker: &Session) -> Result<()> {
    shop.ready(BUCKET, "small", json!({"quota": "10"})).await?;
    boss.put("small+segments", "").await?;
    assert_eq!(boss.put("small/a", "eleven byte").await?, 413);
    assert_eq!(boss.put("small+segments/a/upload/1", "eleven byte").await?, 413);
    assert_eq!(boss.put("small/a", "ten bytes.").await?, 201);

    banker.put("vault", "").await?;
    assert_eq!(banker.put("vault/a", &"a".repeat(60)).await?, 201);
    swift.run_once("update").await?;
    let lift = banker.request(Method::POST, "").header("X-Account-Quota-Bytes", 1000);
    assert_eq!(status(lift).await?, 403);
    // This also makes the proxy forget what it knew of the account.
    banker.status(Method::POST, "").await?;
    assert_eq!(banker.put("vault/b", &"b".repeat(60)).await?, 413);
    assert_eq!(banker.status(Method::DELETE, "vault/a").await?, 204);
    Ok(())
}

async fn rotation(swift: &Loopback, shop: &Team) -> Result<()> {
    let old = Session::of_user(swift, &shop.ns, "app").await?;
    let old_id = secret_text(&shop.ns, "app-s3", "AWS_ACCESS_KEY_ID").await?;
    shop.apply(USER, "app", json!({"rotation": 1})).await?;
    let new = Session::of_user(swift, &shop.ns, "app").await?;
    assert_ne!(secret_text(&shop.ns, "app-s3", "AWS_ACCESS_KEY_ID").await?, old_id);
    for session in [&old, &new] {
        assert_eq!(session.read("photos/cat").await?, "cat");
    }
    shop.apply(USER, "app", json!({"overlapMinutes": 0})).await?;
    old.wait_status("photos/cat", 401).await?;
    assert_eq!(new.read("photos/cat").await?, "cat", "a revert of the rotation keeps the key");
    Ok(())
}

async fn deletions(shop: &Team, boss: &Session) -> Result<()> {
    shop.apply(BUCKET, "by-hand", json!({"deletionPolicy": "Delete"})).await?;
    why_not(&shop.ns, (BUCKET, "by-hand"), "BucketExists").await?;
    shop.delete(BUCKET, "by-hand").await?;
    assert_eq!(boss.read("by-hand/cat").await?, "cat");

    shop.delete(BUCKET, "photos").await?;
    let kept = boss.request(Method::HEAD, "photos").send().await?;
    assert!(kept.status().is_success() && !kept.headers().contains_key("x-container-meta-grant-app"));
    shop.ready(BUCKET, "photos", json!({"owner": "app"})).await?;

    shop.ready(BUCKET, "scratch", json!({"versioning": true, "deletionPolicy": "Delete"})).await?;
    boss.put("scratch+segments", "").await?;
    for path in [
        "scratch/a",
        "scratch/a",
        "scratch%2F..%2Fphotos%2Fcat",
        "scratch/%C3%A9%20%3F%25",
        "scratch+segments/b",
    ] {
        assert_eq!(boss.put(path, "text").await?, 201, "{path}");
    }
    boss.status(Method::DELETE, "scratch/a").await?;
    shop.delete(BUCKET, "scratch").await?;
    for container in ["scratch", "scratch+segments"] {
        assert_eq!(boss.status(Method::GET, container).await?, 404);
    }
    assert_eq!(boss.read("photos/cat").await?, "cat");
    Ok(())
}

async fn peoples_tools(swift: &Loopback, shop: &Team, operator: &mut RunningOperator) -> Result<()> {
    let admin = swift.ns.in_namespace(&shop.ns);
    let before = admin.get("Secret", "app-s3").await?["data"].take();
    let still_works = async |tool: &str| {
        let app = Session::of_user(swift, &shop.ns, "app").await?;
        shop.ns.wait_ready(BUCKET, "photos").await?;
        assert_eq!(admin.get("Secret", "app-s3").await?["data"], before, "{tool}");
        assert_eq!(app.read("photos/cat").await?, "cat", "{tool}");
        anyhow::Ok(())
    };
    shop.ns.replace_object(shop.manifest(USER, "app", json!({"overlapMinutes": 5}))).await?;
    shop.ns.replace_object(shop.manifest(BUCKET, "photos", json!({"owner": "app", "quota": "1Gi"}))).await?;
    still_works("replace").await?;

    // The pod still takes the deleted user's key, and is about to revoke it.
    let slow_kubelet = swift.hold_kubelet().await;
    shop.ns.delete_orphaning(USER, "app").await?;
    shop.ns.wait_gone(USER, "app").await?;
    shop.apply(USER, "app", json!({})).await?;
    why_not(&shop.ns, (USER, "app"), "WaitingForProxies").await?;
    drop(slow_kubelet);
    still_works("orphan deletion").await?;

    let backup = admin.backup(&["Secret", USER, BUCKET], "").await?;
    operator.terminate().await?;
    admin.erase(&backup).await?;
    admin.restore(&backup).await?;
    operator.restart().await?;
    still_works("restore").await
}
