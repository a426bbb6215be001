//! The world that every simulator starts with.
//!
//! The root admin `admin` lives in the domain `ROOT` and owns three running VMs, on one shared network in
//! one zone. There are no entries.

use std::sync::Arc;

use crate::world::{Account, Domain, Keys, Role, User, Vm, VmState, World};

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
/// The only network, which is shared by all accounts.
pub const NETWORK_ID: &str = "00000000-0000-4000-8000-000000000002";
/// The name of the network.
pub const NETWORK_NAME: &str = "demo-network";
/// The VMs `demo-vm-1`, `demo-vm-2` and `demo-vm-3`.
pub const VM_IDS: [&str; 3] = [
    "00000000-0000-4000-8000-000000000101",
    "00000000-0000-4000-8000-000000000102",
    "00000000-0000-4000-8000-000000000103",
];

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
    let vm = |(id, number): (&str, u8)| Vm {
        id: id.into(),
        name: format!("demo-vm-{number}"),
        state: VmState::Running,
        owner: admin.clone(),
    };
    let vms = VM_IDS.into_iter().zip(1..).map(vm).collect();
    World { domains: vec![root], accounts: vec![admin], users: vec![user], vms, entries: Vec::new() }
}
