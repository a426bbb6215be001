//! One client for each connection, shared by the objects that use it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reconcile_core::{Object, Outcome, Pass};

use super::access;
use super::turns::Turns;
use crate::api::{ConnectionRef, ProxmoxConnection};
use crate::pve::{Access, Client, GuestKind, Listed, Location, Power, Vmid};

/// By the connection's name. The environment's connection has the empty name.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<Session>>>);

pub struct Session {
    pub client: Client,
    /// Held from choosing a VMID or a file name until Proxmox has taken it, since it reserves neither. It lists the
    /// VMIDs that were asked for and may not show yet, each with the UID of the object that asked.
    pub allocation: tokio::sync::Mutex<HashMap<Vmid, (String, Instant)>>,
    clones: Mutex<Turns>,
    name: String,
    sightings: Arc<Mutex<HashMap<Vmid, Sighting>>>,
}

/// What a pass last saw of a guest. The cluster's list is made from the same figures as a guest's status.
pub struct Sighting {
    pub at: Location,
    pub power: Power,
}

impl Sessions {
    /// The session for an object's `connectionRef`. A missing connection never falls back to the environment's.
    pub async fn resolve<K: Object>(
        &self,
        pass: &mut Pass<K>,
        reference: Option<ConnectionRef>,
    ) -> Result<Arc<Session>> {
        let name = reference.unwrap_or_default().name;
        if name.is_empty() {
            let access = access::from_environment(|variable| std::env::var(variable).ok());
            return self
                .open("", access.context("Without spec.connectionRef, the operator's environment counts")?);
        }
        let Some(connection) = pass.get_cluster_scoped::<ProxmoxConnection>(&name).await? else {
            let message =
                format!("ProxmoxConnection {name} does not exist; create it or correct spec.connectionRef");
            bail!(Outcome::waiting("ConnectionNotFound", message));
        };
        let access = access::from_spec(pass, &connection.spec).await;
        access
            .and_then(|access| self.open(&name, access))
            .with_context(|| format!("ProxmoxConnection {name}"))
    }

    /// Keeps a session, and with it its ticket, for as long as the connection is unchanged.
    pub(super) fn open(&self, name: &str, access: Access) -> Result<Arc<Session>> {
        let mut sessions = lock(&self.0);
        let previous = sessions.get(name);
        if let Some(session) = previous.filter(|session| *session.client.access() == access) {
            return Ok(session.clone());
        }
        let client = Client::new(access).map_err(|error| {
            Outcome::stalled("InvalidSpec", format!("The CA bundle cannot be used: {error:#}"))
        })?;
        let sightings = previous.map(|session| session.sightings.clone()).unwrap_or_default();
        let (allocation, clones) = Default::default();
        let session = Arc::new(Session { client, allocation, clones, name: name.to_owned(), sightings });
        sessions.insert(name.to_owned(), session.clone());
        Ok(session)
    }

    /// The topics of the guests that are no longer as last seen. It costs one call for each connection that has any.
    pub async fn poll(&self, kind: GuestKind) -> Vec<String> {
        let sessions: Vec<_> = lock(&self.0).values().cloned().collect();
        futures::future::join_all(sessions.iter().map(|session| session.poll(kind))).await.concat()
    }
}

impl Session {
    /// Asks for another pass once the guest differs from `sighting`.
    pub fn watch<K: Object>(&self, pass: &mut Pass<K>, sighting: Sighting) {
        pass.subscribe(&self.topic(sighting.at.vmid));
        lock(&self.sightings).insert(sighting.at.vmid, sighting);
    }

    /// When to look again at a template that is locked.
    pub fn turn_to_clone(&self, template: Vmid, shortest: Duration) -> Duration {
        lock(&self.clones).take(template, Instant::now(), shortest)
    }

    async fn poll(&self, kind: GuestKind) -> Vec<String> {
        if lock(&self.sightings).values().all(|seen| seen.at.kind != kind) {
            return Vec::new();
        }
        // If the list fails, every guest counts as changed, and its own pass reports why.
        let listed = self.client.guests().await.unwrap_or_default();
        let listed: HashMap<_, _> = listed.iter().map(|row| (row.at.vmid, row)).collect();
        let mut sightings = lock(&self.sightings);
        let changed = sightings.extract_if(|vmid, seen| {
            seen.at.kind == kind && !listed.get(vmid).is_some_and(|row| seen.agrees_with(row))
        });
        changed.map(|(vmid, _)| self.topic(vmid)).collect()
    }

    fn topic(&self, vmid: Vmid) -> String {
        format!("{}/{vmid}", self.name)
    }
}

impl Sighting {
    fn agrees_with(&self, row: &Listed) -> bool {
        let (seen, now) = (&self.power, &row.power);
        self.at == row.at
            && (&seen.status, &seen.name, seen.cpus, seen.maxmem)
                == (&now.status, &now.name, now.cpus, now.maxmem)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
