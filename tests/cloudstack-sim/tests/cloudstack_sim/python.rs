//! Drives the simulator with `cs` and Apache Libcloud, Python clients that were written against real servers.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use cloudstack_sim::{Options, Role, Simulator, VmState, seed};

/// Libcloud has no method for these, or for `listServiceOfferings` none that reads an offering of custom size.
const NOT_IN_LIBCLOUD: [&str; 7] = [
    "createRoutingFirewallRule",
    "deleteRoutingFirewallRule",
    "listApis",
    "listRoutingFirewallRules",
    "listServiceOfferings",
    "listTags",
    "listVirtualMachinesMetrics",
];
/// The commands about who is calling, which go with those of CKS.
const IDENTITY: [&str; 6] =
    ["getUser", "getUserKeys", "listAccounts", "listCapabilities", "listDomains", "listUsers"];

#[test]
fn the_cs_client_drives_it() {
    let Some(python) = python("the_cs_client_drives_it") else { return };
    for (method, tls) in [("get", false), ("post", true)] {
        let cloud = Simulator::start_with(Options { tls, ..Options::default() }).unwrap();
        let domain = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
        let account = cloud.add_account(&domain, "team", Role::User);
        cloud.rotate_keys(&cloud.add_user(&account, "alice"));
        let project = cloud.add_project(&domain, "shop", &[&account]);
        for name in ["one", "two", "three"] {
            cloud.add_vm(&project, name);
        }

        let output = Command::new(&python)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloudstack_sim/drive_with_cs.py"))
            .args([cloud.url(), method, seed::API_KEY, seed::SECRET_KEY])
            .env("NO_PROXY", "*")
            .env("no_proxy", "*")
            .output()
            .unwrap();
        assert!(output.status.success(), "{method}: {}", String::from_utf8_lossy(&output.stderr));

        let [entry] = &cloud.entries()[..] else { panic!("expected one entry: {:?}", cloud.entries()) };
        assert_eq!((entry.name.as_str(), entry.owner_id()), ("kept - a*b+c/d&e=f é", project.as_str()));
        assert_eq!(entry.members.iter().map(|member| member.control_node).collect::<Vec<_>>(), [true, false]);
        assert!(cloud.vms().iter().all(|vm| vm.state == VmState::Running));
        assert!(cloud.requests().iter().all(|request| request.method.eq_ignore_ascii_case(method)));
        cloud.assert_requests_conform();
    }
}

#[test]
fn libcloud_drives_each_command_about_infrastructure() {
    let Some(python) = python("libcloud_drives_each_command_about_infrastructure") else { return };
    let cloud = Simulator::start().unwrap();
    cloud.set_job_duration(Duration::from_millis(10));
    cloud.add_project(seed::ROOT_DOMAIN_ID, "shop", &[seed::ADMIN_ACCOUNT_ID]);
    let before = cloud.inventory();
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloudstack_sim/drive_infrastructure.py"));
    command.args([cloud.url(), seed::API_KEY, seed::SECRET_KEY]).env("NO_PROXY", "*").env("no_proxy", "*");
    harness::run(&mut command).unwrap();
    assert_eq!(cloud.inventory(), before);

    let sent = |method: &str| -> BTreeSet<String> {
        cloud.requests().into_iter().filter(|it| it.method == method).map(|it| it.command).collect()
    };
    let (by_libcloud, by_cs) = (sent("GET"), sent("POST"));
    let served = cloud.run_by_hand("listApis", &[]).unwrap();
    let served = served["api"].as_array().unwrap().iter().filter_map(|row| row["name"].as_str());
    for command in served.filter(|name| !IDENTITY.contains(name) && !name.contains("Kubernetes")) {
        let client = if NOT_IN_LIBCLOUD.contains(&command) { &by_cs } else { &by_libcloud };
        assert!(client.contains(command), "{command} was not sent");
    }
}

fn python(test: &str) -> Option<OsString> {
    let python = std::env::var_os("TEST_PYTHON").filter(|path| !path.is_empty());
    if python.is_none() {
        harness::skip(test, "TEST_PYTHON names no Python that has the packages cs and apache-libcloud");
    }
    python
}
