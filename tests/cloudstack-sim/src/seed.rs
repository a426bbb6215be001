//! The world that every simulator starts with.
//!
//! The root admin `admin` lives in the domain `ROOT` and owns three running VMs, on one shared network in
//! one zone. There are no entries.
//!
//! The compute offerings are `small`, `large` and `custom`; the disk offerings `small` and `custom`; the templates `ubuntu`,
//! `ubuntu-next` and `ubuntu-arm`. The network offerings are CloudStack's defaults and `routed`. The public addresses are
//! 203.0.113.10 to 203.0.113.29.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;

use crate::infrastructure::{Infrastructure, Network};
pub use crate::world::NETWORK_ID;
use crate::world::{Account, Domain, Keys, Role, Template, User, Vm, World};

/// The root admin's API key.
pub const API_KEY: &str = "demo-api-key";
/// The root admin's secret key.
pub const SECRET_KEY: &str = "demo-secret-key";
/// The domain `ROOT`.
pub const ROOT_DOMAIN_ID: &str = "00000000-0000-4000-8000-0000000000d1";
/// The account `admin`.
pub const ADMIN_ACCOUNT_ID: &str = "00000000-0000-4000-8000-0000000000a1";
/// The user `admin`.
pub const ADMIN_USER_ID: &str = "00000000-0000-4000-8000-0000000000b1";
/// The only zone.
pub const ZONE_ID: &str = "00000000-0000-4000-8000-000000000001";
/// The name of the zone.
pub const ZONE_NAME: &str = "demo-zone";
/// The name of the network.
pub const NETWORK_NAME: &str = "demo-network";
/// The only SSH key pair.
pub const KEY_PAIR: &str = "demo-key";
/// The VMs `demo-vm-1`, `demo-vm-2` and `demo-vm-3`.
pub const VM_IDS: [&str; 3] = [
    "00000000-0000-4000-8000-000000000101",
    "00000000-0000-4000-8000-000000000102",
    "00000000-0000-4000-8000-000000000103",
];

const SHARED_OFFERING_ID: &str = "00000000-0000-4000-8000-000000001403";

pub(crate) fn world() -> World {
    let root = Arc::new(Domain { id: ROOT_DOMAIN_ID.into(), name: "ROOT".into(), path: "ROOT".into() });
    let admin = Arc::new(Account {
        id: ADMIN_ACCOUNT_ID.into(),
        name: "admin".into(),
        domain: root.clone(),
        role: Some(Role::RootAdmin),
        members: Vec::new(),
    });
    let user = User {
        id: ADMIN_USER_ID.into(),
        name: "admin".into(),
        account: admin.clone(),
        keys: Some(Keys { api_key: API_KEY.into(), secret_key: SECRET_KEY.into() }),
        enabled: true,
    };
    let vm = |(id, number): (&str, u8)| Vm::running(id, &format!("demo-vm-{number}"), &admin);
    let vms = VM_IDS.into_iter().zip(1..).map(vm).collect();
    let gateway = Ipv4Addr::new(10, 20, 0, 1);
    let cidr = Ipv4Net::new_assert(gateway, 16).trunc();
    let network = Network {
        shared: true,
        routed: false,
        implemented: true,
        offering_id: SHARED_OFFERING_ID.into(),
        cidr,
        gateway,
        vpc_id: None,
        acl_id: None,
    };
    let mut infrastructure = Infrastructure::default();
    infrastructure.set_public_range((10..30).map(|host| format!("203.0.113.{host}")), &admin);
    infrastructure.networks.insert(NETWORK_NAME, &admin, network).id = NETWORK_ID.into();
    let template = |((name, arch), index): ((&str, _), u8)| Template {
        id: format!("00000000-0000-4000-8000-0000000013{index:02}"),
        name: name.into(),
        arch,
    };
    let templates = [("ubuntu", "x86_64"), ("ubuntu-next", "x86_64"), ("ubuntu-arm", "aarch64")];
    World {
        templates: templates.into_iter().zip(0..).map(template).collect(),
        domains: vec![root],
        accounts: vec![admin],
        users: vec![user],
        vms,
        entries: Vec::new(),
        infrastructure,
    }
}
