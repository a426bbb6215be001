use proxmox_sim::Version;

use crate::client::{Answer, Client, PUT_VM};

const CONTENT: &str = "Content-Disposition: form-data; name=\"content\"\r\n\r\niso";
const FILE: &str =
    "Content-Disposition: form-data; name=\"filename\"; filename=\"my seed.iso\"\r\n\r\na\r\n\r\nb\n";
const VOLID: &str = "local:iso/my_seed.iso";

async fn upload(client: &Client, node: &str, parts: &[&str]) -> Answer {
    let body: String = parts.iter().map(|part| format!("--edge\r\n{part}\r\n")).collect();
    let request = client.request(&format!("POST /nodes/{node}/storage/local/upload"), &[]);
    let content_type =
        ("content-type".parse().unwrap(), "multipart/form-data; boundary=edge".parse().unwrap());
    Answer::to(request.headers([content_type].into_iter().collect()).body(body + "--edge--\r\n")).await
}

#[tokio::test]
async fn an_upload_is_read_in_one_order_and_copied_by_the_node_that_took_it() {
    let client = Client::new();
    let upid = upload(&client, "pve2", &[CONTENT, FILE]).await.body["data"].clone();
    assert!(upid.as_str().unwrap().starts_with("UPID:pve1:"), "{upid}");
    assert_eq!(client.exit_status(&upid).await, "OK");
    assert_eq!(client.pve.file("pve2", VOLID).unwrap(), b"a\r\n\r\nb\n");
    assert_eq!(client.pve.file("pve1", VOLID), None);
    client.pve.assert_requests_conform();

    let algorithm = "Content-Disposition: form-data; name=\"checksum-algorithm\"\r\n\r\nsha256";
    let checksum = "Content-Disposition: form-data; name=\"checksum\"\r\n\r\n00";
    let upid = upload(&client, "pve1", &[CONTENT, algorithm, checksum, FILE]).await.body["data"].clone();
    assert!(client.exit_status(&upid).await.starts_with("checksum mismatch"));
    assert_eq!(
        upload(&client, "pve1", &[CONTENT, checksum, algorithm, FILE]).await.line(),
        "500 upload failed"
    );
    assert_eq!(upload(&client, "pve1", &[FILE, CONTENT]).await.status, 400);
    assert_eq!(
        upload(&client, "pve1", &[CONTENT, &FILE.replace("name=\"filename\"", "name=\"file\"")]).await.status,
        500
    );
    assert_eq!(upload(&client, "pve1", &[CONTENT, &FILE.to_lowercase()]).await.status, 500);
}

#[tokio::test]
async fn a_vm_whose_image_is_gone_does_not_start() {
    let client = Client::with_vm(Version::V8_4);
    client.exit_status(&upload(&client, "pve1", &[CONTENT, FILE]).await.body["data"]).await;
    client.data(PUT_VM, &[("ide0", &format!("{VOLID},media=cdrom"))]).await;
    assert_eq!(client.run(&format!("DELETE /nodes/pve1/storage/local/content/{VOLID}"), &[]).await, "OK");
    let status = client.run("POST /nodes/pve1/qemu/100/status/start", &[]).await;
    assert_eq!(status, format!("volume '{VOLID}' does not exist"));
}
