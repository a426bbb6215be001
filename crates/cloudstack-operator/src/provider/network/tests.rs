//! The plans for a network, as tables.

use serde_json::{Value, from_value, json};

use super::observed::{Dependents, Observed, Supplies};
use super::setup::Setup;
use super::teardown::{Next, Teardown};
use super::wanted::{Balancer, Wanted};
use crate::provider::claims::Claims;

const OURS: &str = "Kubernetes API of ns/demo";

fn wanted(allowed: &[&str]) -> Wanted {
    Wanted {
        spec: from_value(json!({"name": "net"})).unwrap(),
        cluster_tag: "CAPC_cluster_1".into(),
        rule_mark: OURS.into(),
        balancer: Some(Balancer {
            ports: vec![(6443, 6443)],
            allowed: allowed.iter().map(|&it| it.into()).collect(),
            other_networks: Default::default(),
        }),
        serves_endpoint: true,
        ..Wanted::default()
    }
}

fn tags(keys: &[&str]) -> Value {
    keys.iter().map(|key| json!({"key": key})).collect()
}

/// A user's network, address and rules, all as wanted, with `change` applied.
fn observed(change: Value) -> Observed {
    let mut all = json!({
        "network": {"id": "n", "name": "net", "cidr": "10.1.1.0/24"},
        "address": {"id": "a", "ipaddress": "192.0.2.1"},
        "balancer": [{"id": "b", "publicport": "6443", "description": OURS}],
        "firewall": [{"id": "f", "protocol": "tcp", "startport": 6443, "endport": 6443, "cidrlist": "0.0.0.0/0"}],
        "egress": [{"id": "e", "protocol": "all"}],
    });
    json_patch::merge(&mut all, &change);
    let address: Option<_> = from_value(all["address"].take()).unwrap();
    Observed {
        vpc: None,
        network: from_value(all["network"].take()).unwrap(),
        addresses: address.iter().cloned().collect(),
        address,
        balancer_rules: from_value(all["balancer"].take()).unwrap(),
        firewall_rules: from_value(all["firewall"].take()).unwrap(),
        egress_rules: from_value(all["egress"].take()).unwrap(),
    }
}

fn claims(ids: &str) -> Claims {
    let mut claims = Claims::default();
    ids.split(' ').for_each(|id| claims.set(id, id));
    claims
}

#[test]
fn setting_up_takes_one_step_at_a_time() {
    let rule = |cidr| json!({"id": cidr, "protocol": "tcp", "startport": 6443, "cidrlist": cidr});
    let narrowed = json!({"firewall": [rule("10.1.1.0/24"), rule("198.51.100.0/24"), rule("0.0.0.0/0")]});
    let routed = |firewall| json!({"address": null, "network": {"ip4routing": "Static"}, "balancer": [], "firewall": firewall});
    let office: &[&str] = &["198.51.100.0/24"];
    for (change, claimed, allowed, expected) in [
        (json!({}), "f", &[][..], "done"),
        (json!({"network": null, "address": null}), "", &[], "create the network net"),
        (json!({}), "n", &[], "tag the network net"),
        (json!({"network": {"tags": tags(&["created_by_CAPC"])}}), "", &[], "tag the network net"),
        (json!({"address": null}), "", &[], "AddressUnavailable"),
        (routed(json!([])), "", &[], "open port 6443 to 0.0.0.0/0"),
        (routed(json!([rule("192.0.2.0/24")])), "", &[], "done"),
        (routed(json!([{"id": "capc", "protocol": "tcp", "cidrlist": "0.0.0.0/0"}])), "", &[], "done"),
        (routed(json!([])), "", office, "open port 6443 to 10.1.1.0/24"),
        (json!({"balancer": []}), "", &[], "balance port 6443"),
        (json!({"firewall": []}), "", &[], "open port 6443 to 0.0.0.0/0"),
        (json!({"firewall": [], "balancer": [{"publicport": 6443}]}), "x", &[], "done"),
        (
            json!({"balancer": [{"publicport": 6443, "description": "Kubernetes API of a/b"}]}),
            "x",
            &[],
            "PortTaken",
        ),
        (json!({"egress": [{"protocol": "tcp", "startport": 443}]}), "", &[], "let udp out"),
        (json!({"egress": [], "network": {"egressdefaultpolicy": true}}), "", &[], "done"),
        (json!({}), "f", office, "open port 6443 to 10.1.1.0/24"),
        (narrowed.clone(), "0.0.0.0/0", office, "close port 6443 to 0.0.0.0/0"),
        (narrowed, "", office, "FirewallOpen"),
        (json!({"network": {"vpcid": "v"}, "firewall": []}), "", office, "stop balancing port 6443"),
    ] {
        let setup = Setup {
            wanted: &wanted(allowed),
            observed: &observed(change.clone()),
            supplies: &Supplies::default(),
            claims: &claims(claimed),
        };
        let next = match setup.next() {
            Ok(Some(action)) => action.description,
            Ok(None) => setup.loophole().map_or("done", |outcome| outcome.reason()).to_owned(),
            Err(outcome) => outcome.reason().to_owned(),
        };
        assert_eq!(next, expected, "{change}");
    }
}

#[test]
fn tearing_down_spares_what_others_made_or_use() {
    let bare = |mut change: Value| {
        json_patch::merge(&mut change, &json!({"balancer": [], "firewall": []}));
        change
    };
    let made = |more: &[&str]| json!({"tags": tags(&[&["created_by_CAPC"], more].concat())});
    let source_nat = json!({"issourcenat": true});
    for (change, claimed, vms, expected) in [
        (json!({}), "f", 0, "close port 6443 to 0.0.0.0/0"),
        (json!({}), "", 0, "stop balancing port 6443"),
        (json!({"balancer": [{"id": "users"}]}), "", 0, "done 0"),
        (json!({"balancer": [{"id": "users"}]}), "a n", 0, "done 2"),
        (bare(json!({})), "", 0, "done 0"),
        (bare(json!({})), "e", 0, "stop letting all out"),
        (bare(json!({})), "e", 1, "done 0"),
        (
            bare(json!({"address": made(&[])})),
            "a",
            0,
            "remove the tag created_by_CAPC from the address 192.0.2.1",
        ),
        (bare(json!({"address": made(&["CAPC_cluster_2"])})), "a", 0, "done 0"),
        (bare(json!({})), "a", 0, "release the address 192.0.2.1"),
        (bare(json!({"address": source_nat})), "a", 0, "done 0"),
        (
            bare(json!({"network": made(&["CAPC_cluster_1"])})),
            "",
            0,
            "remove the tag CAPC_cluster_1 from the network net",
        ),
        (bare(json!({"network": made(&["CAPC_cluster_2"]), "address": source_nat})), "", 0, "done 0"),
        (bare(json!({"network": made(&[]), "address": source_nat})), "", 0, "delete the network net"),
        (bare(json!({"network": made(&[]), "address": source_nat})), "", 1, "done 1"),
        (bare(json!({"network": made(&[])})), "", 0, "done 1"),
    ] {
        let teardown = Teardown {
            wanted: &wanted(&[]),
            observed: &observed(change.clone()),
            dependents: &Dependents { vms, ..Dependents::default() },
            claims: &claims(claimed),
        };
        let next = match teardown.next() {
            Next::Take(action) => action.description,
            Next::Done(kept) => format!("done {}", kept.len()),
        };
        assert_eq!(next, expected, "{change} {claimed}");
    }
}
