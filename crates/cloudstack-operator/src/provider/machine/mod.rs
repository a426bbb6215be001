//! Reconciles a CloudStackMachine: one VM, its place in the load balancer, and its membership in CKS.

mod affinity;
mod deploy;
mod destroy;
mod observe;
mod plan;
mod user_data;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::NodeAddress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::deploy::Deploy;
use self::plan::Found;
pub use self::validate::validate_spec;
use super::context::{self, Gate, Provider};
use super::operations::{Jobs, State};
use crate::api::{CloudStackFailureDomain, CloudStackMachine};
use crate::capi::{self, Cluster, Machine};
use crate::cloudstack::compute::Vm;
use crate::{cks, outcomes};

type MachinePass = Pass<CloudStackMachine>;

const DOMAIN_LABEL: &str = "cloudstackfailuredomain.infrastructure.cluster.x-k8s.io/name";
const CKS_SYNCED: &str = "CKSSynced";

pub fn controller(provider: Arc<Provider>, poll_period: Duration) -> Controller {
    context::controller(Machines(provider))
        .finalizer("cloudstackmachine.infrastructure.cluster.x-k8s.io")
        .former_finalizer(cks::machine::FINALIZER)
        .transient_conditions(&[CKS_SYNCED])
        .poll_every(poll_period)
        .wake_on("Machine", &["/spec/bootstrap", "/spec/failureDomain", "/metadata/deletionTimestamp"])
        .wake_on("CloudStackCluster", &["/spec", "/status/ready", "/status/cloudStackClusterId"])
        .wake_on("CloudStackFailureDomain", &["/spec", "/status/ready"])
}

struct Machines(Arc<Provider>);

#[async_trait]
impl Reconciler for Machines {
    type Object = CloudStackMachine;

    async fn reconcile(&self, pass: &mut MachinePass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        let object = pass.object().clone();
        let Some(machine) = capi::machine_of(pass, &object).await? else {
            return Ok(Outcome::waiting(
                "WaitingForMachine",
                "Cluster API has not given this object its Machine",
            ));
        };
        let infrastructure = context::cloudstack_cluster(pass, &cluster).await?;
        if !infrastructure.is_ready() && object.spec.instance_id.is_empty() {
            return Ok(Outcome::waiting("WaitingForInfrastructure", "The CloudStackCluster is not ready"));
        }
        pass.add_finalizer().await?;
        let domain = plan::placement(&object, machine.failure_domain(), &infrastructure);
        let label = CloudStackFailureDomain::name_for(&domain, &cluster.name);
        pass.object_mut().labels_mut().insert(DOMAIN_LABEL.to_owned(), label);
        pass.object_mut().spec.failure_domain_name = domain;

        let outcome = self.provision(pass, &cluster, &machine).await.or_else(context::explain)?;
        if outcome.is_ready() && infrastructure.spec.sync_with_acs {
            return self.join_cks(pass, &cluster, outcome).await;
        }
        Ok(outcome)
    }

    async fn cleanup(&self, pass: &mut MachinePass) -> Result<Outcome> {
        match self.0.gate(pass).await? {
            Gate::Open(cluster) => destroy::run(pass, &self.0, &cluster).await.or_else(context::explain),
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => Ok(outcome),
        }
    }

    fn wants_finalizer(&self, _: &CloudStackMachine) -> bool {
        false
    }

    async fn poll(&self) -> Vec<String> {
        self.0.inventory.poll().await
    }
}

impl Machines {
    async fn provision(
        &self,
        pass: &mut MachinePass,
        cluster: &Cluster,
        machine: &Machine,
    ) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        let domain = context::failure_domain(pass, cluster, &spec.failure_domain_name).await?;
        let mut jobs = Jobs(self.0.access.connect(pass, &domain).await?);
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let has_run = !spec.provider_id.is_empty();
        let found = match has_run {
            true => {
                plan::identify_by_id(pass.object(), self.0.inventory.vm(&jobs.0, &spec.instance_id).await?)
            }
            false => observe::find_vm(&jobs.0, pass.object(), &domain).await?,
        };
        let vm = match found {
            Found::Own(vm) => vm,
            Found::Stranger(vm) => return Ok(plan::stranger(pass.object(), &vm)),
            Found::Nothing if has_run => {
                record_state(pass.object_mut(), "Gone");
                return Ok(plan::lost(&spec.instance_id));
            }
            Found::Nothing => return deploy_vm(pass, &mut jobs, cluster, machine).await,
        };

        record_vm(pass.object_mut(), &vm);
        pass.subscribe(&vm.id);
        self.0.inventory.watch(&jobs.0, &vm);
        if !vm.is_running() {
            return report_halt(pass, machine, &vm).await;
        }
        if pass.object().is_control_plane() {
            let (rule_ids, joined) = observe::balancer_rules(pass, &jobs.0, cluster, &domain, &vm).await?;
            if let Some(action) = plan::balancing(&vm.id, &rule_ids, &joined, machine.is_being_deleted()) {
                return Ok(jobs.take(pass, &action).await?.outcome);
            }
        }
        pass.settle(&mut jobs)?;
        report_provisioned(pass, &vm);
        Ok(Outcome::ready("Running", format!("The VM {} is running", vm.id)))
    }

    /// The entry is only a record, so its troubles leave the machine ready.
    async fn join_cks(&self, pass: &mut MachinePass, cluster: &Cluster, ready: Outcome) -> Result<Outcome> {
        let joined = cks::machine::join(pass, &self.0.access, &self.0.cks_members, cluster).await;
        let joined = joined.or_else(|error| error.downcast::<Outcome>().or_else(outcomes::explain))?;
        pass.set_condition(CKS_SYNCED, joined.is_ready(), joined.reason(), joined.to_string());
        Ok(match joined.reason() {
            "CloudStackUnreachable" | "CloudStackError" => ready.recheck_after(Duration::from_secs(30)),
            _ => ready,
        })
    }
}

async fn deploy_vm(
    pass: &mut MachinePass,
    jobs: &mut Jobs,
    cluster: &Cluster,
    machine: &Machine,
) -> Result<Outcome> {
    if machine.is_being_deleted() {
        return Ok(Outcome::waiting("Deleting", "The Machine is being deleted"));
    }
    if let Some(failure) = pass.backoff(jobs) {
        return Ok(failure);
    }
    let action = match deploy::prepare(pass, &jobs.0.clone(), cluster, machine).await? {
        Deploy::Ready(action) => action,
        Deploy::Waiting(outcome) => return Ok(outcome),
    };
    let taken = jobs.take(pass, &action).await?;
    if let Some(id) = taken.id {
        pass.object_mut().spec.instance_id = id;
    }
    Ok(taken.outcome)
}

/// A VM that never started is replaced along with its Machine. One that has run is for a MachineHealthCheck to judge.
async fn report_halt(pass: &mut MachinePass, machine: &Machine, vm: &Vm) -> Result<Outcome> {
    let object = pass.object();
    // CAPC sets the provider ID before the VM runs.
    let has_run = machine.has_node()
        || (!object.spec.provider_id.is_empty() && vm.owner().is_some())
        || object.status.as_ref().is_some_and(|it| it.ready);
    let failure = State::of(object).failure.map(|failure| failure.message);
    let outcome = plan::not_running(vm, has_run, failure.as_deref());
    let since = object.status.as_ref().and_then(|status| status.instance_state_last_updated.as_ref());
    let was_shown = since.is_some_and(|since| since.0 + plan::SHOWN_FOR <= Timestamp::now());
    if outcome.reason() == "VMFailed"
        && was_shown
        && machine.controller_reference().is_some()
        && !machine.is_being_deleted()
    {
        machine.delete(pass).await?;
    }
    Ok(outcome)
}

fn record_vm(object: &mut CloudStackMachine, vm: &Vm) {
    object.spec.instance_id = vm.id.clone();
    record_state(object, &vm.state);
    let status = object.status.get_or_insert_default();
    status.addresses = vm
        .addresses()
        .map(|address| NodeAddress { address: address.to_owned(), type_: "InternalIP".to_owned() })
        .collect();
    status.failure_domain = object.spec.failure_domain_name.clone();
}

fn record_state(object: &mut CloudStackMachine, state: &str) {
    let status = object.status.get_or_insert_default();
    if status.instance_state != state {
        status.instance_state = state.to_owned();
        status.instance_state_last_updated = Some(Time(Timestamp::now()));
    }
}

/// Cluster API acts on this, so a dry run leaves it out.
fn report_provisioned(pass: &mut MachinePass, vm: &Vm) {
    let object = pass.object();
    let is_reported =
        object.status.as_ref().is_some_and(|status| status.ready && status.initialization.provisioned);
    if (!is_reported || object.spec.provider_id.is_empty())
        && pass.approve_one("report the machine as provisioned")
    {
        let object = pass.object_mut();
        object.spec.provider_id = format!("cloudstack:///{}", vm.id);
        let status = object.status.get_or_insert_default();
        status.ready = true;
        status.initialization.provisioned = true;
    }
}
