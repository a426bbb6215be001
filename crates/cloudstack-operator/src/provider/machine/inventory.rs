//! One list of each tenant's VMs, which answers for all machines that are at rest and wakes those whose VM changes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::cloudstack::compute::Vm;
use crate::cloudstack::{Client, Error};

/// A machine that still wants its VM watched says so again when it is woken. So polling ends for one that has gone.
const WATCHED_FOR: Duration = Duration::from_secs(1200);

pub struct Inventory {
    /// How old a list may be and still answer.
    lifetime: Duration,
    /// By the client's scope.
    tenants: Mutex<HashMap<String, Tenant>>,
}

struct Tenant {
    client: Arc<Client>,
    /// When a list was last asked for, and when one last came.
    asked: Option<Instant>,
    listed: Option<Instant>,
    vms: HashMap<String, Vm>,
    /// Each VM as its machine last saw it, and when.
    watched: HashMap<String, (Vm, Instant)>,
}

impl Inventory {
    pub fn new(poll_period: Duration) -> Self {
        Self { lifetime: poll_period * 2, tenants: Mutex::default() }
    }

    /// The VM with this ID. Only one that is running comes from a list; any other answer is live.
    pub async fn vm(&self, client: &Arc<Client>, id: &str) -> Result<Option<Vm>, Error> {
        if self.begin_listing(client) {
            self.list(client).await?;
        }
        let listed = self.tenants().get(&client.scope).and_then(|tenant| {
            let vm = tenant.vms.get(id).filter(|vm| vm.is_running() && self.is_recent(tenant.listed));
            vm.cloned()
        });
        match listed {
            Some(vm) => Ok(Some(vm)),
            None => client.vm(id).await,
        }
    }

    /// Has [`poll`](Self::poll) report the VM's ID once it is no longer like this.
    pub fn watch(&self, client: &Arc<Client>, vm: &Vm) {
        self.forget(&vm.id);
        let mut tenants = self.tenants();
        let tenant = tenants.entry(client.scope.clone()).or_insert_with(|| Tenant::new(client));
        tenant.watched.insert(vm.id.clone(), (vm.clone(), Instant::now()));
    }

    pub fn forget(&self, id: &str) {
        self.tenants().values_mut().for_each(|tenant| _ = tenant.watched.remove(id));
    }

    /// The IDs of the VMs whose machines need a pass.
    pub async fn poll(&self) -> Vec<String> {
        self.tenants().retain(|_, tenant| !tenant.watched.is_empty());
        let clients: Vec<_> = self.tenants().values().map(|tenant| tenant.client.clone()).collect();
        // After a failure the list grows old, and the passes that then follow report the cause.
        join_all(clients.iter().map(|client| self.list(client))).await;

        let mut woken = Vec::new();
        for tenant in self.tenants().values_mut() {
            let is_blind = tenant.asked.is_some() && !self.is_recent(tenant.listed);
            let is_due = |id: &String, (seen, since): &mut (Vm, Instant)| {
                is_blind || since.elapsed() > WATCHED_FOR || tenant.vms.get(id) != Some(seen)
            };
            woken.extend(tenant.watched.extract_if(is_due).map(|(id, _)| id));
        }
        woken
    }

    /// Whether the caller is the one to ask for a list. Others look their VM up alone meanwhile, and never wait.
    fn begin_listing(&self, client: &Arc<Client>) -> bool {
        let mut tenants = self.tenants();
        let tenant = tenants.entry(client.scope.clone()).or_insert_with(|| Tenant::new(client));
        tenant.client = client.clone();
        let is_due = !self.is_recent(tenant.asked);
        if is_due {
            tenant.asked = Some(Instant::now());
        }
        is_due
    }

    async fn list(&self, client: &Client) -> Result<(), Error> {
        let vms = client.all_vms().await;
        let mut tenants = self.tenants();
        let Some(tenant) = tenants.get_mut(&client.scope) else { return Ok(()) };
        tenant.asked = Some(Instant::now());
        tenant.vms = vms?.into_iter().map(|vm| (vm.id.clone(), vm)).collect();
        tenant.listed = tenant.asked;
        Ok(())
    }

    fn is_recent(&self, time: Option<Instant>) -> bool {
        time.is_some_and(|time| time.elapsed() < self.lifetime)
    }

    fn tenants(&self) -> MutexGuard<'_, HashMap<String, Tenant>> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tenant {
    fn new(client: &Arc<Client>) -> Self {
        Self {
            client: client.clone(),
            asked: None,
            listed: None,
            vms: HashMap::new(),
            watched: HashMap::new(),
        }
    }
}
