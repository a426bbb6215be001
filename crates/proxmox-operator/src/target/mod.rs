//! The Containers and VirtualMachines that snapshots and backups are taken of.

mod select;

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use reconcile_core::{Object, Outcome, Pass, check_allowed};

pub use self::select::{Criteria, Selection, select};
use crate::api::{ConnectionRef, Container, GuestObjectKind, GuestStatus, VirtualMachine};
use crate::connection::{self, Proxmox, Session};
use crate::guest::{self, Basics, Found, GuestObject, Identity, Proof};
use crate::pve::{Client, Guest};
use crate::task::Record;

pub enum Target {
    Machine(Box<VirtualMachine>),
    Container(Box<Container>),
}

impl Target {
    /// `namespace` counts only if the kind has namespaces, and defaults to that of the pass's object.
    pub async fn read<K: Object>(
        pass: &mut Pass<K>,
        kind: GuestObjectKind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Self>> {
        Ok(match kind {
            GuestObjectKind::VirtualMachine => read(pass, namespace, name).await?.map(Self::Machine),
            GuestObjectKind::Container => read(pass, namespace, name).await?.map(Self::Container),
        })
    }

    pub fn kind(&self) -> GuestObjectKind {
        match self {
            Self::Machine(_) => GuestObjectKind::VirtualMachine,
            Self::Container(_) => GuestObjectKind::Container,
        }
    }

    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Machine(machine) => machine.meta(),
            Self::Container(container) => container.meta(),
        }
    }

    pub fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Kind and name, for messages.
    pub fn title(&self) -> String {
        format!("{:?} {}", self.kind(), self.name())
    }

    pub fn connection(&self) -> Option<&ConnectionRef> {
        self.basics().connection.as_ref()
    }

    pub fn status(&self) -> Option<&GuestStatus> {
        self.basics().status
    }

    pub fn owner_reference(&self) -> Option<OwnerReference> {
        let reference = match self {
            Self::Machine(machine) => machine.controller_owner_ref(&()),
            Self::Container(container) => container.controller_owner_ref(&()),
        };
        Some(OwnerReference { block_owner_deletion: None, ..reference? })
    }

    /// Why the pass's object may not act on this guest.
    pub async fn refusal<K: Object>(&self, pass: &mut Pass<K>) -> Result<Option<Outcome>> {
        let Some(refusal) = self.own_refusal(pass) else { return Ok(None) };
        let is_open = self.is_covered_by_connection() && connection::allows(pass, self.connection()).await?;
        Ok((!is_open).then_some(refusal))
    }

    /// The session of the guest's connection. The caller must have checked for a [refusal](Self::refusal).
    pub async fn session<K: Object>(&self, pass: &mut Pass<K>, proxmox: &Proxmox) -> Result<Arc<Session>> {
        match self {
            Self::Machine(it) => proxmox.sessions.resolve_as(pass, &**it, self.connection()).await,
            Self::Container(it) => proxmox.sessions.resolve_as(pass, &**it, self.connection()).await,
        }
    }

    /// The object's own guest once that is finished and idle, or else what to wait for.
    pub async fn idle_guest<K: Object>(
        &self,
        pass: &Pass<K>,
        proxmox: &Proxmox,
        client: &Client,
    ) -> Result<Result<Guest, Outcome>> {
        let cluster = proxmox.cluster_id(pass.client()).await?;
        let (identity, record) = match self {
            Self::Machine(it) => (Identity::of(&**it, cluster), Record::of(&**it)),
            Self::Container(it) => (Identity::of(&**it, cluster), Record::of(&**it)),
        };
        let found = guest::find(pass.client(), client, &identity).await;
        match found.with_context(|| format!("Looking for the guest of {}", self.title()))? {
            Found::Ours(guest, Proof::Marked | Proof::Inherited)
                if !record.new && record.upgrade.is_none() =>
            {
                Ok(guest::busy(client, &guest).await?.map_or(Ok(*guest), Err))
            }
            Found::Busy(outcome) => Ok(Err(outcome)),
            _ => {
                let message = format!("{} has no finished guest of its own yet", self.title());
                Ok(Err(Outcome::waiting("WaitingForGuest", message)))
            }
        }
    }

    fn basics(&self) -> Basics<'_> {
        match self {
            Self::Machine(machine) => machine.basics(),
            Self::Container(container) => container.basics(),
        }
    }

    fn own_refusal<K: Object>(&self, pass: &Pass<K>) -> Option<Outcome> {
        if pass.object().namespace() == Some(pass.operator_namespace()) {
            return None;
        }
        match self {
            Self::Machine(machine) => check_allowed(&**machine, pass.object()).err(),
            Self::Container(container) => check_allowed(&**container, pass.object()).err(),
        }
    }

    /// A connection must allow each namespace that has guests on it, which gives none of them the others' guests.
    fn is_covered_by_connection(&self) -> bool {
        self.meta().namespace.is_none()
    }
}

async fn read<T: Object, K: Object>(
    pass: &mut Pass<K>,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<Box<T>>> {
    let own = crate::scope::namespace_for::<T, K>(pass).await?;
    let namespace = own.as_deref().map(|own| namespace.unwrap_or(own));
    Ok(pass.get_at::<T>(namespace, name).await?.map(Box::new))
}
