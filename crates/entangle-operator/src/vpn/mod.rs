//! Reconciles a VPN: validate, observe, plan the addresses and the DaemonSet, apply them, report on the pods.

mod addresses;
mod daemon_set;
mod plan;
mod pool;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::plan::Observed;
use crate::api::Vpn;
use crate::settings::Settings;
use crate::workload::pod::{self, Defaults};
use crate::workload::secret;

/// Optional, so that tunnels work where only their own CRD is installed.
pub fn controller(settings: &Settings) -> Controller {
    Controller::new(Vpns { defaults: settings.vpn_defaults() })
        .conditions(&["TokenValid", "AddressesDistinct"])
        .optional()
}

struct Vpns {
    defaults: Defaults,
}

#[async_trait]
impl Reconciler for Vpns {
    type Object = Vpn;

    async fn reconcile(&self, pass: &mut Pass<Vpn>) -> Result<Outcome> {
        let vpn = pass.object().clone();
        let pool = plan::validate(&vpn)?;
        for unused in addresses::unused_fields(&vpn.spec) {
            pass.warn("FieldIgnored", unused);
        }

        let observed = observe(pass, &vpn).await?;
        observed.token.validity.report(pass, "TokenValid");
        let plan = plan::plan(&vpn, pool, &observed, &self.defaults)?;
        plan.distinct.report(pass, "AddressesDistinct");
        let daemon_set = apply(pass, plan.addresses, plan.daemon_set).await?;
        Ok(plan::outcome(&daemon_set, &plan.distinct, &observed.pods))
    }
}

async fn observe(pass: &mut Pass<Vpn>, vpn: &Vpn) -> Result<Observed> {
    let name = vpn.name_any();
    Ok(Observed {
        daemon_set: pass.get::<DaemonSet>(&name).await?,
        token: secret::read(pass, &vpn.spec.secret_ref).await?,
        addresses: pass.get::<ConfigMap>(&daemon_set::addresses_name(vpn)).await?,
        pods: pass.list::<Pod>(pod::VPN_LABEL, &name).await?,
    })
}

/// Returns the DaemonSet as it is stored afterwards. Status gets the addresses that are stored.
async fn apply(
    pass: &mut Pass<Vpn>,
    addresses: Option<ConfigMap>,
    daemon_set: DaemonSet,
) -> Result<DaemonSet> {
    let stored = match addresses {
        Some(desired) => {
            let assigned = pass.apply(desired).await?;
            // In a dry run a missing ConfigMap comes back without a version. Status is then the only record.
            assigned.resource_version().map(|_| assigned.data.unwrap_or_default())
        }
        None => Some(Default::default()),
    };
    if let Some(stored) = stored {
        pass.object_mut().status.get_or_insert_default().addresses = stored;
    }
    pass.apply(daemon_set).await
}
