use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use proxmox_sim::{Options, Outage, Simulator};

use crate::client::{CLONE, CREATE, Client, NEW_CONTAINER, PUT_CONFIG, eventually};

#[tokio::test]
async fn a_rival_can_take_the_vmid() {
    for (endpoint, params) in [(CLONE, &[("newid", "100")][..]), (CREATE, NEW_CONTAINER)] {
        let client = Client::new();
        client.pve.steal_next_vmid();
        assert_eq!(client.refusal(endpoint, params).await, "500 CT 100 already exists on node 'pve1'");
        assert_eq!(client.pve.guests_named("rival")[0].vmid, 100);
        assert_eq!(client.run(CLONE, &[("newid", "101")]).await, "OK");
    }
}

#[tokio::test]
async fn a_write_can_lose_its_reply_or_be_refused_once() {
    let client = Client::with_container();
    let cores = || client.pve.guest(100).unwrap().config["cores"].clone();
    client.pve.drop_next_reply("PUT", "/config");
    client.pve.fail_next_request("PUT", "/config", 500, "no quorum");
    client.data("GET /nodes/pve1/lxc/100/config", &[]).await;
    assert!(client.request(PUT_CONFIG, &[("cores", "2")]).send().await.is_err());
    assert_eq!(client.refusal(PUT_CONFIG, &[("cores", "3")]).await, "500 no quorum");
    assert_eq!(cores(), "2");
    client.data(PUT_CONFIG, &[("cores", "4")]).await;
    let writes: Vec<_> =
        client.pve.writes().iter().map(|write| (write.params["cores"].clone(), write.status)).collect();
    assert_eq!(writes, [("2".into(), None), ("3".into(), Some(500)), ("4".into(), Some(200))]);
}

#[tokio::test]
async fn every_outage_ends_at_the_same_address() {
    let client = Client::to(
        Simulator::start_on(TcpListener::bind("127.0.0.1:0").unwrap(), Options::default()).unwrap(),
    );
    let version = || client.request("GET /version", &[]);
    for outage in [Outage::Refused, Outage::Dropped, Outage::Silent, Outage::Html(502), Outage::Refused] {
        // Beginning an outage that is under way must do no harm.
        client.pve.set_outage(Some(outage));
        client.pve.set_outage(Some(outage));
        match outage {
            Outage::Refused if cfg!(target_os = "linux") => {
                assert_eq!(
                    TcpStream::connect(client.pve.address()).unwrap_err().kind(),
                    ErrorKind::ConnectionRefused
                );
            }
            Outage::Refused | Outage::Dropped => assert!(version().send().await.is_err()),
            Outage::Silent => {
                let times_out = async || {
                    version().timeout(Duration::from_millis(200)).send().await.unwrap_err().is_timeout()
                };
                eventually(async || times_out().await.then_some(())).await;
            }
            Outage::Html(status) => {
                let page = eventually(async || version().send().await.ok()).await;
                assert_eq!(page.status(), status);
                assert!(page.text().await.unwrap().starts_with("<!DOCTYPE html>"));
            }
        }
        client.pve.set_outage(None);
        assert_eq!(eventually(async || version().send().await.ok()).await.status(), 200, "after {outage:?}");
    }
}

#[tokio::test]
async fn dropping_the_simulator_closes_its_port() {
    let address = Client::new().pve.address();
    eventually(async || TcpListener::bind(address).ok()).await;
}
