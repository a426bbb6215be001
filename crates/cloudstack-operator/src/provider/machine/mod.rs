//! Reconciles a CloudStackMachine: one VM, its place in the load balancer, and its membership in CKS.

mod affinity;
mod catalog;
mod deploy;
mod destroy;
mod inventory;
mod observe;
mod ownership;
mod placement;
mod plan;
mod status;
mod user_data;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Controller, Outcome, Pass, async_trait};

use self::catalog::Catalog;
use self::inventory::Inventory;
use self::observe::Related;
use self::ownership::Found;
use self::plan::Next;
pub use self::validate::validate_spec;
use super::capc::Capc;
use super::driver::{self, Driver};
use super::operations::Jobs;
use super::{cks_condition, domains};
use crate::access::{Access, Credentials};
use crate::api::CloudStackMachine;
use crate::capi::{self, Cluster, Machine};
use crate::cks;
use crate::cks::machine::RecentMembers;

type MachinePass = Pass<CloudStackMachine>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>, poll_period: Duration) -> Controller {
    let machines = Machines {
        access,
        inventory: Inventory::new(poll_period),
        catalog: Catalog::new(),
        cks_members: RecentMembers::new(cks_condition::TRUSTED_FOR),
    };
    let of_cluster =
        &["/spec/failureDomains", "/spec/syncWithACS", "/status/ready", "/status/cloudStackClusterId"];
    driver::controller(capc, machines)
        .finalizer("cloudstackmachine.infrastructure.cluster.x-k8s.io")
        .former_finalizer(cks::machine::FINALIZER)
        .transient_conditions(&[cks_condition::NAME])
        .poll_every(poll_period)
        .share_reads(&["Cluster", "CloudStackCluster", "CloudStackFailureDomain", "Secret"])
        .wake_on("Machine", &["/spec/bootstrap", "/spec/failureDomain"])
        .wake_on("CloudStackCluster", of_cluster)
        .wake_on("CloudStackFailureDomain", &["/spec", "/status/ready"])
        .wake_on("CloudStackIsolatedNetwork", &["/spec/id", "/status/loadBalancerRuleIDs"])
        .wake_on("CloudStackAffinityGroup", &["/spec"])
}

struct Machines {
    access: Arc<Access>,
    inventory: Inventory,
    catalog: Catalog,
    cks_members: RecentMembers,
}

#[async_trait]
impl Driver for Machines {
    type Object = CloudStackMachine;

    async fn reconcile(&self, pass: &mut MachinePass, cluster: &Cluster) -> Result<Outcome> {
        status::restore_spec(pass.object_mut());
        let may_have_vm = plan::may_have_vm(pass.object());
        if may_have_vm {
            pass.add_finalizer().await?;
        }
        let object = pass.object().clone();
        let Some(machine) = capi::machine_of(pass, &object).await? else {
            return Ok(Outcome::waiting(
                "WaitingForMachine",
                "Cluster API has not given this object its Machine",
            ));
        };
        let infrastructure = cluster.require_cloudstack_cluster(pass).await?;
        let domain = placement::choose(&object, machine.failure_domain(), &infrastructure);
        if !may_have_vm {
            if infrastructure.is_ready() && infrastructure.listed(&domain).is_none() {
                return replace_misplaced(pass, &machine, &domain).await;
            }
            if let Some(waiting) = plan::too_early(&machine, &infrastructure) {
                return Ok(waiting);
            }
            // It is stored with the intent to deploy.
            pass.add_finalizer_lazily()?;
        }

        let domain = domains::read(pass, cluster, &domain).await?;
        if may_have_vm {
            status::record_placement(pass.object_mut(), &domain);
        }
        let related = Related { cluster, machine, infrastructure, domain };
        let credentials = &mut self.access.credentials();
        let outcome = self.provision(pass, credentials, &related).await?;
        if outcome.is_ready() && related.infrastructure.spec.sync_with_acs {
            return self.join_cks(pass, credentials, &related, outcome).await;
        }
        Ok(outcome)
    }

    async fn cleanup(&self, pass: &mut MachinePass, cluster: &Cluster) -> Result<Outcome> {
        status::restore_spec(pass.object_mut());
        self.inventory.forget(&pass.object().spec.instance_id);
        destroy::run(pass, &mut self.access.credentials(), cluster).await
    }

    async fn poll(&self) -> Vec<String> {
        self.inventory.poll().await
    }
}

impl Machines {
    async fn provision(
        &self,
        pass: &mut MachinePass,
        credentials: &mut Credentials<'_>,
        related: &Related<'_>,
    ) -> Result<Outcome> {
        let mut jobs = Jobs::new(credentials.connect(pass, &related.domain.spec).await?);
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let observed = observe::look(pass, &jobs.client, &self.inventory, related).await?;
        status::record(pass.object_mut(), &observed.found, &related.domain)?;
        if let Found::Own(vm) = &observed.found {
            pass.add_finalizer().await?;
            pass.subscribe(&vm.id);
            self.inventory.watch(&jobs.client, vm);
            deploy::restore_affinity_reference(pass, related).await?;
        }

        match plan::next(pass.object(), &related.machine, &observed, Timestamp::now()) {
            Next::Report(outcome) => Ok(outcome),
            Next::Deploy => deploy::run(pass, &mut jobs, &self.catalog, related).await,
            Next::Take(action) => Ok(jobs.take(pass, &action).await?.outcome),
            Next::Replace(outcome) => {
                confirm_unpaused(pass).await?;
                related.machine.delete(pass).await.map(|()| outcome)
            }
            Next::Settle(vm) => {
                pass.settle(&mut jobs)?;
                // Cluster API acts on this, so a dry run leaves it out.
                if !status::says_provisioned(pass.object())
                    && pass.approve_one("report the machine as provisioned")
                {
                    status::record_provisioned(pass.object_mut(), vm);
                }
                let running = Outcome::ready("Running", format!("The VM {} is running", vm.id));
                // A MachineHealthCheck may replace a machine that is not ready.
                Ok(if status::was_provisioned(pass.object()) { running.even_in_dry_run() } else { running })
            }
        }
    }

    async fn join_cks(
        &self,
        pass: &mut MachinePass,
        credentials: &mut Credentials<'_>,
        related: &Related<'_>,
        ready: Outcome,
    ) -> Result<Outcome> {
        let Related { cluster, infrastructure, .. } = related;
        let answer = cks::machine::join(pass, credentials, &self.cks_members, cluster, infrastructure).await;
        Ok(match cks_condition::set(pass, answer)?.reason() {
            "CloudStackUnreachable" | "CloudStackError" => ready.recheck_after(cks_condition::RETRY),
            _ => ready,
        })
    }
}

/// For a machine that has no VM, and whose failure domain the cluster does not list.
async fn replace_misplaced(pass: &mut MachinePass, machine: &Machine, domain: &str) -> Result<Outcome> {
    let cluster = confirm_unpaused(pass).await?;
    let owner = machine.controller(pass).await?;
    if placement::would_differ(machine, owner.as_ref(), &cluster.content, domain) {
        machine.delete(pass).await?;
    }
    // Changes of the Cluster's status wake nothing here.
    Ok(domains::not_found(domain).recheck_after(Duration::from_secs(15)))
}

/// The live Cluster. A Machine is never deleted on the word of a shared read.
async fn confirm_unpaused(pass: &mut MachinePass) -> Result<Cluster> {
    pass.confirm().await?;
    let cluster = capi::cluster_of(pass).await?;
    if let Some(paused) = cluster.paused {
        bail!(paused.recheck_after(Duration::ZERO));
    }
    Ok(cluster)
}
