//! One client for each connection, shared by the objects that use it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Outcome, Pass};

use super::clone_queue::CloneQueue;
use super::watched::WatchedGuests;
use super::{access, lookup, tenants};
use crate::api::{ConnectionRef, ProxmoxConnection};
use crate::pve::{Access, Client, GuestKind, Location, Power, Vmid};

/// A ProxmoxConnection is checked every minute, so a session that has been unused for this long has lost it.
const IDLE_FOR: Duration = Duration::from_secs(600);

/// How often the names of guests are written to the connection's status, at most, while all nodes are on.
const SAVE_NAMES_EVERY: Duration = Duration::from_secs(600);

/// By the connection's name. The environment's connection has the empty name.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<Session>>>);

pub struct Session {
    pub client: Client,
    /// Held from choosing a VMID or a file name until Proxmox has taken it, since it reserves neither. It lists the
    /// VMIDs that were asked for and may not show yet, each with the UID of the object that asked.
    pub allocation: tokio::sync::Mutex<HashMap<Vmid, (String, Instant)>>,
    clones: Mutex<CloneQueue>,
    /// From the connection, as the last pass that used it read it.
    drained_nodes: Mutex<BTreeSet<String>>,
    names_saved: Mutex<Instant>,
    name: String,
    connections: Api<ProxmoxConnection>,
    watched: Arc<Mutex<WatchedGuests>>,
    last_used: Mutex<Instant>,
    /// Set while the connection does not give these credentials any more.
    revoked: AtomicBool,
}

impl Sessions {
    /// The session for an object's `connectionRef`. A missing connection never falls back to the environment's.
    pub async fn resolve<K: Object>(
        &self,
        pass: &mut Pass<K>,
        reference: Option<ConnectionRef>,
    ) -> Result<Arc<Session>> {
        let connection = self.find(pass, reference.as_ref()).await?;
        let allowed = tenants::check(pass.object(), connection.as_ref(), &pass.operator_namespace());
        allowed.inspect_err(|refusal| pass.note(refusal.to_string()))?;
        self.connect(pass, connection.as_ref()).await
    }

    /// Like [`resolve`](Self::resolve), for the `connectionRef` of another object, whose guest allows the pass's.
    pub async fn resolve_as<K: Object>(
        &self,
        pass: &mut Pass<K>,
        user: &impl Object,
        reference: Option<&ConnectionRef>,
    ) -> Result<Arc<Session>> {
        let connection = self.find(pass, reference).await?;
        tenants::check(user, connection.as_ref(), &pass.operator_namespace())?;
        self.connect(pass, connection.as_ref()).await
    }

    /// Like [`resolve`](Self::resolve), for an object that has its leave from guests and not from their connection.
    pub async fn resolve_for_allowed_guests<K: Object>(
        &self,
        pass: &mut Pass<K>,
        reference: Option<&ConnectionRef>,
    ) -> Result<Arc<Session>> {
        let connection = self.find(pass, reference).await?;
        self.connect(pass, connection.as_ref()).await
    }

    /// The topics of the guests that are no longer as last seen. It costs one call for each connection that has any.
    pub async fn poll(&self, kind: GuestKind) -> Vec<String> {
        lock(&self.0).retain(|_, session| !session.is_idle());
        let sessions: Vec<_> = lock(&self.0).values().cloned().collect();
        futures::future::join_all(sessions.iter().map(|session| session.poll(kind))).await.concat()
    }

    /// Keeps a session, and with it its ticket, for as long as the connection is unchanged.
    pub(super) async fn open<K: Object>(
        &self,
        pass: &mut Pass<K>,
        connection: &ProxmoxConnection,
    ) -> Result<Arc<Session>> {
        let name = connection.name_any();
        let secret = lookup::secret(pass, connection).await?;
        if let Some(refusal) = secret.as_ref().err().filter(|it| it.reason() == "SecretForbidden") {
            pass.note(refusal.to_string());
        }
        let access = secret.and_then(|secret| access::from_spec(&connection.spec, secret.as_ref()));
        let session = access.and_then(|access| self.session(pass, &name, access));
        let session = session.inspect_err(|_| self.revoke(&name))?;
        session.recall_names(connection);
        let drained = connection.spec.drained_nodes.iter().flatten();
        *lock(&session.drained_nodes) = drained.map(|node| node.trim().to_owned()).collect();
        Ok(session)
    }

    async fn find<K: Object>(
        &self,
        pass: &mut Pass<K>,
        reference: Option<&ConnectionRef>,
    ) -> Result<Option<ProxmoxConnection>> {
        let Some(name) = lookup::name_in(reference) else { return Ok(None) };
        let Some(connection) = lookup::find(pass, name).await? else {
            let message =
                format!("ProxmoxConnection {name} does not exist; create it or correct spec.connectionRef");
            bail!(Outcome::waiting("ConnectionNotFound", message));
        };
        Ok(Some(connection))
    }

    async fn connect<K: Object>(
        &self,
        pass: &mut Pass<K>,
        connection: Option<&ProxmoxConnection>,
    ) -> Result<Arc<Session>> {
        if let Some(connection) = connection {
            let session = self.open(pass, connection).await;
            return session.with_context(|| format!("ProxmoxConnection {}", connection.name_any()));
        }
        let access = access::from_environment(|variable| std::env::var(variable).ok());
        let access = access.context("Without spec.connectionRef, the operator's environment counts")?;
        Ok(self.session(pass, "", access)?)
    }

    fn session<K: Object>(
        &self,
        pass: &Pass<K>,
        name: &str,
        access: Access,
    ) -> Result<Arc<Session>, Outcome> {
        let mut sessions = lock(&self.0);
        let previous = sessions.get(name);
        if let Some(session) = previous.filter(|session| *session.client.access() == access) {
            *lock(&session.last_used) = Instant::now();
            session.revoked.store(false, Ordering::Relaxed);
            return Ok(session.clone());
        }
        let client = Client::new(access).map_err(|error| {
            Outcome::stalled("InvalidSpec", format!("The CA bundle cannot be used: {error:#}"))
        })?;
        let session = Arc::new(Session {
            client,
            allocation: Default::default(),
            clones: Mutex::default(),
            drained_nodes: Mutex::default(),
            names_saved: Mutex::new(Instant::now()),
            name: name.to_owned(),
            connections: Api::all(pass.client()),
            watched: previous.map(|session| session.watched.clone()).unwrap_or_default(),
            last_used: Mutex::new(Instant::now()),
            revoked: AtomicBool::new(false),
        });
        sessions.insert(name.to_owned(), session.clone());
        Ok(session)
    }

    fn revoke(&self, name: &str) {
        if let Some(session) = lock(&self.0).get(name) {
            session.revoked.store(true, Ordering::Relaxed);
        }
    }
}

impl Session {
    /// Asks for another pass once the guest is elsewhere or in another state.
    pub fn watch<K: Object>(&self, pass: &mut Pass<K>, at: &Location, power: &Power, next_pass: Duration) {
        self.subscribe(pass, at.vmid);
        lock(&self.watched).insert(at, power, Instant::now() + next_pass);
    }

    /// Asks for another pass whenever the object of this guest gets one from the poll.
    pub fn subscribe<K: Object>(&self, pass: &mut Pass<K>, vmid: Vmid) {
        pass.subscribe(&self.topic(vmid));
    }

    pub fn watched_guests(&self) -> usize {
        lock(&self.watched).count()
    }

    pub fn drained_nodes(&self) -> BTreeSet<String> {
        lock(&self.drained_nodes).clone()
    }

    /// The names of guests for the connection's status, if it is time to save them.
    pub async fn names_to_save(&self) -> Option<BTreeMap<String, String>> {
        let has_silent_guest = self.client.guest_names().has_silent_guest;
        let is_urgent =
            has_silent_guest && self.client.offline_nodes().await.is_ok_and(|nodes| !nodes.is_empty());
        let is_due = lock(&self.names_saved).elapsed() >= SAVE_NAMES_EVERY;
        if !is_urgent && !is_due {
            return None;
        }
        let rows = self.client.guests().await.ok()?;
        *lock(&self.names_saved) = Instant::now();
        Some(rows.into_iter().filter_map(|row| Some((row.at.vmid.to_string(), row.power.name?))).collect())
    }

    /// A new client starts with the names that an earlier one has saved.
    fn recall_names(&self, connection: &ProxmoxConnection) {
        let mut names = self.client.guest_names();
        if names.by_vmid.is_empty() {
            let saved = connection.status.iter().flat_map(|status| status.guest_names.iter().flatten());
            names.by_vmid.extend(saved.filter_map(|(vmid, name)| Some((vmid.parse().ok()?, name.clone()))));
        }
    }

    /// When to look again at a template that is locked.
    pub fn turn_to_clone(&self, template: Vmid, shortest: Duration) -> Duration {
        lock(&self.clones).take(template, Instant::now(), shortest)
    }

    async fn poll(&self, kind: GuestKind) -> Vec<String> {
        if !lock(&self.watched).has_any(kind) {
            return Vec::new();
        }
        // Without a list, every guest counts as changed, and its own pass reports why.
        let listed = match self.may_be_used().await {
            true => self.client.guests().await.unwrap_or_default(),
            false => Vec::new(),
        };
        let changed = lock(&self.watched).take_changed(kind, &listed, Instant::now());
        changed.into_iter().map(|vmid| self.topic(vmid)).collect()
    }

    /// No pass runs for a connection that has been deleted, so the poll has to look for itself.
    async fn may_be_used(&self) -> bool {
        if self.revoked.load(Ordering::Relaxed) {
            return false;
        }
        if self.name.is_empty() {
            return true;
        }
        match self.connections.get_metadata(&self.name).await {
            Err(kube::Error::Api(status)) => status.code != 404,
            _ => true,
        }
    }

    fn is_idle(&self) -> bool {
        lock(&self.last_used).elapsed() > IDLE_FOR && lock(&self.watched).is_empty()
    }

    fn topic(&self, vmid: Vmid) -> String {
        format!("{}/{vmid}", self.name)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
