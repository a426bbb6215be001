//! The hash values, which are made once and then kept for as long as there is data.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::{FINALIZER, parts};
use crate::api::Swift;
use crate::checks::given;
use crate::inputs::{RingFiles, SWIFT_CONF, SWIFT_CONF_KEY};
use crate::{ini, kept, pod, storage};

/// Returns the name of the Secret.
pub async fn provide(pass: &mut Pass<Swift>) -> Result<String> {
    let spec = pass.object().spec.clone();
    let storage = parts::name(pass.object(), "storage");
    let live = pass.get::<StatefulSet>(&storage).await?.and_then(|live| live.spec?.template.spec);
    let asked = given(&spec.swift_conf_secret).or(given(&spec.swift_storage.swift_conf_secret));
    let name = asked.or(live.as_ref().and_then(pod::swift_conf)).unwrap_or(SWIFT_CONF);

    if let Some(secret) = kept::get::<_, Secret>(pass, name).await? {
        kept::protect(pass, &secret, FINALIZER).await?;
    } else if let Some(witness) = sign_of_data(pass, &storage, &spec.ring_config_maps).await? {
        let message = format!(
            "Secret {name} does not exist, but {witness} does, and under new hash values no stored object could be \
             found; restore the Secret or correct spec.swiftConfSecret. Each disk keeps a copy in its file \
             .swift.conf. If there is no data, delete the claims and the rings"
        );
        bail!(Outcome::stalled("HashValuesLost", message));
    } else {
        let mut file = ini::Writer::default();
        file.section("swift-hash").set("swift_hash_path_prefix", kept::random_text()?);
        file.set("swift_hash_path_suffix", kept::random_text()?);
        kept::create(
            pass,
            &kept::secret(kept::metadata(name, Some(FINALIZER)), SWIFT_CONF_KEY, file.finish()),
        )
        .await?;
    }
    pass.set_condition("ServiceConfigReady", true, "Ready", format!("The hash values are in Secret {name}"));
    Ok(name.to_owned())
}

async fn sign_of_data(pass: &mut Pass<Swift>, storage: &str, maps: &[String]) -> Result<Option<String>> {
    for claim in kept::list_metadata::<_, PersistentVolumeClaim>(pass).await? {
        // A store of another name leaves its claims too. Unlike the list, the read wakes the object when one goes.
        let is_swifts = claim.labels().get("component").is_some_and(|it| it == "swift-storage");
        if (is_swifts || storage::is_claim_of(storage, &claim.name_any()))
            && pass.get::<PersistentVolumeClaim>(&claim.name_any()).await?.is_some()
        {
            return Ok(Some(format!("claim {}", claim.name_any())));
        }
    }
    for name in maps {
        if RingFiles::of(pass.get::<ConfigMap>(name).await?).exist() {
            return Ok(Some(format!("ConfigMap {name} with rings")));
        }
    }
    Ok(None)
}
