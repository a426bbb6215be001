use aws_lc_rs::digest;
use proxmox_sim::Version;
use rcgen::{CertificateParams, KeyPair};

use crate::client::{Client, Params, column};

const DOWNLOAD: &str = "POST /nodes/pve1/storage/local/download-url";
const URL: &str = "https://example.com/a";

fn file<'a>(content: &'a str, name: &'a str, more: Params<'a>) -> Vec<(&'a str, &'a str)> {
    [&[("url", URL), ("content", content), ("filename", name)], more].concat()
}

#[tokio::test]
async fn a_download_is_listed_under_its_normalised_name_until_it_is_deleted() {
    let client = Client::new();
    let list = async || client.data("GET /nodes/pve1/storage/local/content", &[("content", "iso")]).await;
    let wanted = file("iso", "dir/my disk+1.img", &[("compression", "gz")]);
    assert_eq!(client.run(DOWNLOAD, &wanted).await, "OK");
    assert_eq!(column(&list().await, "volid"), ["local:iso/my_disk_1.img"]);
    assert_eq!(client.data("GET /storage/local", &[]).await["path"], "/var/lib/vz");
    let refused = "refusing to override existing file '/var/lib/vz/template/iso/my_disk_1.img'";
    assert_eq!(client.run(DOWNLOAD, &wanted).await, refused);
    for _ in 0..2 {
        assert_eq!(
            client.run("DELETE /nodes/pve1/storage/local/content/local:iso%2Fmy_disk_1.img", &[]).await,
            "OK"
        );
        assert!(column(&list().await, "volid").is_empty());
    }
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn import_content_needs_pve_8_4_a_storage_for_it_and_its_own_extensions() {
    let wanted = file("import", "a.qcow2", &[]);
    assert!(Client::of(Version::V8_2).problem(DOWNLOAD, &wanted, "content").await.contains("enumeration"));
    let client = Client::of(Version::V8_4);
    assert_eq!(
        client.refusal(DOWNLOAD, &wanted).await,
        "500 storage 'local' is not configured for content-type 'import'"
    );
    client.pve.enable_content("local", "import");
    let image = file("import", "a.img", &[]);
    assert_eq!(client.problem(DOWNLOAD, &image, "filename").await, "invalid filename or wrong extension");
    let packed = file("import", "a.qcow2", &[("compression", "gz")]);
    assert_eq!(client.run(DOWNLOAD, &packed).await, "decompression not supported for import");
    assert_eq!(client.run(DOWNLOAD, &wanted).await, "OK");
}

#[tokio::test]
async fn a_dead_url_or_a_wrong_checksum_fails_the_task() {
    let client = Client::new();
    let with = |checksum| {
        file("iso", "a.iso", &[("checksum-algorithm", "md5")])
            .into_iter()
            .chain([("checksum", checksum)])
            .collect::<Vec<_>>()
    };
    assert_eq!(client.call(DOWNLOAD, &file("iso", "a.iso", &[("checksum", "ab")])).await.status, 400);
    client.pve.set_downloadable(URL, false);
    assert_eq!(client.run(DOWNLOAD, &with("ab")).await, "download failed: exit code 8");
    client.pve.set_downloadable(URL, true);
    client.pve.set_checksum(URL, "ab");
    for (checksum, status) in [
        ("cd", "checksum mismatch: got 'ab' != expect 'cd'"),
        ("AB", "OK"),
        ("ab", "OK"),
        ("cd", "checksum mismatch: got 'ab' != expect 'cd', aborting"),
    ] {
        assert_eq!(client.run(DOWNLOAD, &with(checksum)).await, status);
    }
}

#[tokio::test]
async fn a_custom_certificate_needs_its_key_and_force_to_replace_another() {
    let (client, upload) = (Client::new(), "POST /nodes/pve1/certificates/custom");
    let mut params = CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2030, 1, 1);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let (pem, key, other_key) =
        (certificate.pem(), key.serialize_pem(), KeyPair::generate().unwrap().serialize_pem());

    assert!(
        client.problem(upload, &[("certificates", &pem)], "key").await.contains("without (existing) key")
    );
    assert!(client.problem(upload, &[("certificates", "junk")], "certificates").await.contains("PEM"));
    assert!(
        client
            .refusal(upload, &[("certificates", &pem), ("key", &other_key)])
            .await
            .contains("does not match")
    );
    let info = client.data(upload, &[("certificates", &pem), ("key", &key), ("restart", "1")]).await;
    let hash = hex::encode_upper(digest::digest(&digest::SHA256, certificate.der()));
    assert_eq!(info["fingerprint"].as_str().unwrap().replace(':', ""), hash);
    assert_eq!(info["notafter"], 1_893_456_000);
    assert!(client.refusal(upload, &[("certificates", &pem), ("key", &key)]).await.contains("force flag"));
    client.data(upload, &[("certificates", &pem), ("force", "1")]).await;
    let listed = client.data("GET /nodes/pve1/certificates/info", &[]).await;
    assert_eq!(column(&listed, "filename"), ["pve-root-ca.pem", "pve-ssl.pem", "pveproxy-ssl.pem"]);
    assert_eq!(client.pve.custom_certificate("pve1").unwrap().pem, pem);
    assert!(!format!("{:?}", client.pve.requests()).contains("PRIVATE KEY"));

    client.data("DELETE /nodes/pve1/certificates/custom", &[]).await;
    assert_eq!((client.pve.custom_certificate("pve1"), client.pve.proxy_restarts("pve1")), (None, 1));
    client.pve.assert_requests_conform();
}
