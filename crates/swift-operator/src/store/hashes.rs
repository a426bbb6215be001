//! The hash values, which are made once and then kept for as long as there is data.

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::{FINALIZER, parts};
use crate::api::Swift;
use crate::checks::given;
use crate::inputs::{RingFiles, SWIFT_CONF, SWIFT_CONF_KEY};
use crate::{ini, kept, pod, storage};

pub struct Observed {
    /// The name of the Secret.
    pub name: String,
    found: Found,
}

enum Found {
    Secret(Box<Secret>),
    /// There is no Secret, but this object shows that there may be data.
    SignOfData(String),
    Nothing,
}

#[derive(Debug, PartialEq)]
pub enum Plan<'a> {
    Protect(&'a Secret),
    Create(&'a str),
}

pub async fn observe(pass: &mut Pass<Swift>) -> Result<Observed> {
    let spec = pass.object().spec.clone();
    let storage = parts::name(pass.object(), "storage");
    let live = pass.get::<StatefulSet>(&storage).await?.and_then(|live| live.spec?.template.spec);
    let asked = given(&spec.swift_conf_secret).or(given(&spec.swift_storage.swift_conf_secret));
    let name = asked.or(live.as_ref().and_then(pod::swift_conf)).unwrap_or(SWIFT_CONF);
    let found = match kept::get::<_, Secret>(pass, name).await? {
        Some(secret) => Found::Secret(Box::new(secret)),
        None => {
            let sign = sign_of_data(pass, &storage, &spec.ring_config_maps).await?;
            sign.map_or(Found::Nothing, Found::SignOfData)
        }
    };
    Ok(Observed { name: name.to_owned(), found })
}

pub fn plan(observed: &Observed) -> Result<Plan<'_>, Outcome> {
    let name = &observed.name;
    match &observed.found {
        Found::Secret(secret) => Ok(Plan::Protect(secret)),
        Found::Nothing => Ok(Plan::Create(name)),
        Found::SignOfData(sign) => {
            let message = format!(
                "Secret {name} does not exist, but {sign} does, and under new hash values no stored object could be \
                 found; restore the Secret or correct spec.swiftConfSecret. Each disk keeps a copy in its file \
                 .swift.conf. If there is no data, delete the claims and the rings"
            );
            Err(Outcome::stalled("HashValuesLost", message))
        }
    }
}

pub async fn apply(pass: &mut Pass<Swift>, plan: Plan<'_>) -> Result<()> {
    match plan {
        Plan::Protect(secret) => kept::protect(pass, secret, FINALIZER).await.map(drop),
        Plan::Create(name) => {
            let mut file = ini::Writer::default();
            file.section("swift-hash");
            file.set("swift_hash_path_prefix", kept::random_text()?);
            file.set("swift_hash_path_suffix", kept::random_text()?);
            let secret = kept::secret(kept::metadata(name, Some(FINALIZER)), SWIFT_CONF_KEY, file.finish());
            kept::create(pass, &secret).await
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_values_are_made_only_where_there_is_no_sign_of_data() {
        let secret = Secret::default();
        for (found, expected) in [
            (Found::Secret(Box::new(secret.clone())), Some(Plan::Protect(&secret))),
            (Found::Nothing, Some(Plan::Create("swift-conf"))),
            (Found::SignOfData("claim srv-swift-storage-0".to_owned()), None),
        ] {
            let observed = Observed { name: "swift-conf".to_owned(), found };
            assert_eq!(plan(&observed).ok(), expected);
        }
    }
}
