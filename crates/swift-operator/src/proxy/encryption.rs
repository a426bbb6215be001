//! Encryption at rest.
//!
//! An object can be read only with the key that wrote it. So the record of keys only grows, the pods get all of it,
//! and a key is used for writing only once every pod has it.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::{Outcome, Pass};
use serde_json::json;

use super::auth::{Credential, Keystone};
use super::keymaster::{Keymaster, Kind};
use super::live::{Live, has_filter};
use super::validate::{KEYMASTER, MAIN, OVERRIDES, Proxy};
use crate::api::SwiftProxy;
use crate::checks::given;
use crate::{ini, inputs, kept};

const SECRET_KEY: &str = "rootSecret";

#[derive(Default)]
pub struct KeySources {
    /// The value in `spec.encryptionSecret`.
    first: Option<String>,
    /// The name and the value of each of `spec.encryptionRotationSecrets`.
    later: Vec<(String, String)>,
    /// Barbican is reached as the service user, whose password may have changed.
    password: Option<String>,
    /// The config goes with the SwiftProxy, so the keys have a Secret of their own that outlives it.
    record: Option<Secret>,
}

pub struct Encryption {
    pub keymaster: Keymaster,
    /// Whether new objects are encrypted. Old ones are decrypted either way.
    pub is_enabled: bool,
    /// Whether the key that the spec asks for waits until every pod has it.
    pub is_distributing: bool,
    record: Keymaster,
}

impl KeySources {
    pub async fn observe(
        pass: &mut Pass<SwiftProxy>,
        proxy: &Proxy,
        keystone: Option<&Keystone>,
    ) -> Result<Self> {
        let mut sources = Self { record: pass.get(&record_name(proxy)).await?, ..Self::default() };
        if let Some(name) = given(&proxy.spec.encryption_secret) {
            sources.first = Some(read_key(pass, "spec.encryptionSecret", name).await?);
        }
        for name in &proxy.spec.encryption_rotation_secrets {
            sources.later.push((name.clone(), read_key(pass, "spec.encryptionRotationSecrets", name).await?));
        }
        if let Some(Keystone { credential: Credential::Password { password, .. }, .. }) = keystone {
            sources.password = Some(password.clone());
        }
        Ok(sources)
    }

    fn recorded(&self) -> Option<Keymaster> {
        let file = self.record.as_ref()?.data.as_ref()?.get(KEYMASTER)?;
        Some(Keymaster::parse(&String::from_utf8_lossy(&file.0)))
    }
}

impl Encryption {
    /// `None` if nothing has ever been encrypted, and nothing is to be.
    pub fn plan(proxy: &Proxy, live: &Live, sources: &KeySources) -> Result<Option<Self>, Outcome> {
        let running = live.has_filter("encryption").then(|| Keymaster::parse(&live.keymaster));
        let known = known_keys(sources.recorded(), running.as_ref());
        let Some(mut keymaster) = asked_for(proxy, sources, known.as_ref())? else { return Ok(None) };
        add_known_keys(proxy, &mut keymaster, known.as_ref())?;
        check_pipeline(proxy)?;

        let was_disabled = ini::text(&live.config, "filter:encryption", "disable_encryption")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let writing_key = running.filter(|_| !was_disabled).map(|running| running.active_key());
        let wanted_key = keymaster.active_key();
        let is_distributing = proxy.spec.encryption_enabled
            && writing_key.as_ref() != Some(&wanted_key)
            && !live.all_pods_have_key(&wanted_key);
        let writing_key = writing_key.filter(|key| keymaster.options.contains_key(key));
        if let Some(key) = writing_key.as_ref().filter(|_| is_distributing) {
            keymaster.activate(key);
        }
        let is_enabled = if is_distributing { writing_key.is_some() } else { proxy.spec.encryption_enabled };

        // Only a pod that has started shows that Barbican has a key. A mistyped id on record would stop all for good.
        let mut record = keymaster.clone();
        if let Some(known) = known.filter(|known| known.kind == Kind::Barbican) {
            let is_unproven = |key: &String| !known.options.contains_key(key) && !live.all_pods_have_key(key);
            for (key, _) in keymaster.keys().filter(|(key, _)| is_unproven(key)) {
                record.options.remove(key);
            }
            if !record.options.contains_key(&record.active_key()) {
                record.activate(&known.active_key());
            }
        }
        Ok(Some(Self { keymaster, is_enabled, is_distributing, record }))
    }
}

pub async fn record(
    pass: &mut Pass<SwiftProxy>,
    proxy: &Proxy,
    sources: &KeySources,
    encryption: &Encryption,
) -> Result<()> {
    if sources.recorded().as_ref() == Some(&encryption.record) {
        return Ok(());
    }
    let name = record_name(proxy);
    let new = kept::secret(kept::metadata(&name, None), KEYMASTER, encryption.record.to_string());
    match &sources.record {
        Some(old) => {
            kept::patch(pass, old, format!("update Secret {name}"), json!({"data": new.data})).await.map(drop)
        }
        None => kept::create(pass, &new).await,
    }
}

/// The pods can have keys that the record lacks, if it was deleted or restored from an older backup.
fn known_keys(recorded: Option<Keymaster>, running: Option<&Keymaster>) -> Option<Keymaster> {
    let Some(mut known) = recorded else { return running.cloned() };
    if let Some(running) = running.filter(|running| running.kind == Kind::Local && known.kind == Kind::Local)
    {
        for (key, value) in running.keys() {
            known.options.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    Some(known)
}

fn asked_for(
    proxy: &Proxy,
    sources: &KeySources,
    known: Option<&Keymaster>,
) -> Result<Option<Keymaster>, Outcome> {
    let is_enabled = proxy.spec.encryption_enabled;
    let own_file =
        proxy.spec.default_config_overwrite.get(KEYMASTER).filter(|_| is_enabled || known.is_some());
    let mut keymaster = Keymaster::local();
    if let Some(file) = own_file {
        keymaster = Keymaster::parse(file);
    } else if let Some(first) = &sources.first {
        keymaster.options.insert(Kind::Local.first_key().to_owned(), first.clone());
    } else if let Some(known) = known {
        keymaster = known.clone();
        if let (Some(old), Some(new)) = (keymaster.options.get_mut("password"), &sources.password) {
            *old = ini::escape(new);
        }
    } else if sources.later.is_empty() {
        let message = format!(
            "spec.encryptionEnabled needs a key; set spec.encryptionSecret or, for one that is in Barbican, give \
             {KEYMASTER} in spec.defaultConfigOverwrite"
        );
        return if is_enabled { Err(Outcome::stalled("EncryptionKeyMissing", message)) } else { Ok(None) };
    }

    for (name, value) in &sources.later {
        if keymaster.kind == Kind::Barbican {
            let message =
                format!("spec.encryptionRotationSecrets cannot add to keys in Barbican; use {KEYMASTER}");
            return Err(Outcome::stalled("InvalidSpec", message));
        }
        let key = format!("{}_{name}", Kind::Local.first_key());
        keymaster.options.insert(key.clone(), value.clone());
        keymaster.activate(&key);
    }
    Ok(Some(keymaster))
}

/// A new key is checked here, since it will stay on record and Swift would not start with a bad one.
fn add_known_keys(
    proxy: &Proxy,
    keymaster: &mut Keymaster,
    known: Option<&Keymaster>,
) -> Result<(), Outcome> {
    let invalid = |problem: String| {
        Outcome::stalled("InvalidSpec", format!("{KEYMASTER} in spec.defaultConfigOverwrite {problem}"))
    };
    for (key, value) in
        keymaster.keys().filter(|(key, _)| known.is_none_or(|it| !it.options.contains_key(*key)))
    {
        let id = &key[keymaster.kind.first_key().len()..];
        let is_named =
            id.is_empty() || (id.starts_with('_') && id.len() > 1 && !id.contains(char::is_whitespace));
        if !is_named || (keymaster.kind == Kind::Local && !is_root_secret(value)) {
            return Err(invalid(format!(
                "has {key}, which must be named like {}_2 and be a whole key",
                keymaster.kind.first_key()
            )));
        }
    }

    for (key, value) in known.iter().flat_map(|known| known.keys()) {
        let given = keymaster.options.entry(key.clone()).or_insert_with(|| value.clone());
        if without_breaks(given) != without_breaks(value) || !key.starts_with(keymaster.kind.first_key()) {
            let message = format!(
                "The spec gives another key in place of {key}, with which stored objects could not be read; give the \
                 one that Secret {} has, and add a new key in spec.encryptionRotationSecrets",
                record_name(proxy)
            );
            return Err(Outcome::stalled("EncryptionKeyDiffers", message));
        }
    }
    if !keymaster.options.contains_key(&keymaster.active_key()) {
        return Err(invalid(format!("lacks {}, the key for new objects", keymaster.active_key())));
    }
    Ok(())
}

fn check_pipeline(proxy: &Proxy) -> Result<(), Outcome> {
    let files =
        [MAIN, OVERRIDES].map(|key| proxy.spec.default_config_overwrite.get(key).map_or("", String::as_str));
    let overrides = files.join("\n");
    if ini::text(&overrides, "pipeline:main", "pipeline").is_some() && !has_filter(&overrides, "encryption") {
        let message = "spec.defaultConfigOverwrite sets a pipeline without the filter encryption; add it";
        return Err(Outcome::stalled("InvalidSpec", message));
    }
    Ok(())
}

async fn read_key(pass: &mut Pass<SwiftProxy>, field: &str, name: &str) -> Result<String> {
    let secret = inputs::secret(pass, field, name).await??;
    let key = secret.line(SECRET_KEY)?;
    if !is_root_secret(key) {
        bail!(secret.invalid(format!("must have at least 32 bytes in base64 under the key {SECRET_KEY}")));
    }
    Ok(key.to_owned())
}

fn is_root_secret(value: &str) -> bool {
    BASE64_STANDARD.decode(without_breaks(value)).is_ok_and(|bytes| bytes.len() >= 32)
}

fn without_breaks(value: &str) -> String {
    value.replace("\n ", "")
}

fn record_name(proxy: &Proxy) -> String {
    format!("{}-keymaster", proxy.name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::super::live::KEYS_ANNOTATION;
    use super::super::validate::tests::proxy;
    use super::*;

    /// `key` is the option of a local key, and `$1` a whole key made of that digit.
    fn expand(short: &str) -> String {
        let text =
            short.replace("key=", "encryption_root_secret=").replace("key_2", "encryption_root_secret_2");
        let text = text.replace("active", "active_root_secret_id").replace(' ', "\n");
        let section = if text.contains("key_id") { "kms_keymaster" } else { "keymaster" };
        format!("[{section}]\n{}", text.replace("$1", &"1".repeat(44)).replace("$2", &"2".repeat(44)))
    }

    fn keymaster(short: &str) -> Keymaster {
        Keymaster::parse(&expand(short))
    }

    fn recorded(short: &str) -> KeySources {
        let record = given(short).map(|it| kept::secret(Default::default(), KEYMASTER, expand(it)));
        KeySources { record, password: Some("new".into()), ..KeySources::default() }
    }

    /// Pods that have all started with these keys.
    fn running(short: &str, is_enabled: bool) -> Live {
        let keys: Vec<_> = keymaster(short).keys().map(|(key, _)| key.clone()).collect();
        let template = json!({"metadata": {"annotations": {KEYS_ANNOTATION: keys.join(" ")}}});
        let filter = if short.is_empty() { "" } else { "encryption" };
        Live {
            workload: from_value(json!({"spec": {"replicas": 0, "selector": {}, "template": template}}))
                .unwrap(),
            config: format!(
                "[pipeline:main]\npipeline = {filter}\n[filter:encryption]\ndisable_encryption = {}",
                !is_enabled
            ),
            keymaster: expand(short),
            ..Live::default()
        }
    }

    fn with_file(short: &str) -> Value {
        json!({"encryptionEnabled": true, "defaultConfigOverwrite": {KEYMASTER: expand(short)}})
    }

    #[test]
    fn a_key_on_record_is_never_dropped_or_replaced() {
        let rotated = "key=$1 key_2=$2 active=2";
        let on = json!({"encryptionEnabled": true});
        let no_filter = json!({"defaultConfigOverwrite": {OVERRIDES: "[pipeline:main]\npipeline = cache"}});
        for (spec, first, record, expected) in [
            (json!({}), "", "", Ok("")),
            (on.clone(), "", "", Err("EncryptionKeyMissing")),
            (on.clone(), "1", "", Ok("key=$1")),
            (json!({}), "", rotated, Ok(rotated)),
            (on.clone(), "2", "key=$1", Err("EncryptionKeyDiffers")),
            (on.clone(), "1", "key_id=1", Err("EncryptionKeyDiffers")),
            (json!({}), "", "key_id=1 password=old", Ok("key_id=1 password=new")),
            (with_file(rotated), "1", "key=$1", Ok(rotated)),
            (on, "1", rotated, Ok("key=$1 key_2=$2")),
            (with_file("key=$1"), "", rotated, Ok("key=$1 key_2=$2")),
            (with_file("key_2=$2 active=2"), "", "key=$1", Ok(rotated)),
            (with_file("key=$1 key_2=$1"), "", rotated, Err("EncryptionKeyDiffers")),
            (with_file("key_id=1"), "", "key_id=1 key_id_b=2", Ok("key_id=1 key_id_b=2")),
            (with_file("key=$1 key_2=short"), "", "key=$1", Err("InvalidSpec")),
            (with_file("key=$1 active=3"), "", "key=$1", Err("InvalidSpec")),
            (no_filter, "", "key=$1", Err("InvalidSpec")),
        ] {
            let sources =
                KeySources { first: given(first).map(|digit| digit.repeat(44)), ..recorded(record) };
            let plan = Encryption::plan(&proxy(spec.clone()), &Live::default(), &sources);
            let files = plan.map(|plan| plan.map(|it| [it.keymaster, it.record])).map_err(|it| it.reason());
            let expected = expected.map(|short| given(short).map(|it| [keymaster(it), keymaster(it)]));
            assert_eq!(files, expected, "{spec} {first} {record}");
        }
    }

    #[test]
    fn a_key_is_written_with_only_once_every_pod_has_it() {
        let rotated = "key=$1 key_2=$2 active=2";
        let both = "key=$1 key_2=$2";
        let barbican = "key_id=1 key_id_b=2 active=b";
        for (asked, live, record, pods_get, is_enabled, on_record) in [
            ("key=$1", running("", false), "", "key=$1", false, "key=$1"),
            ("key=$1", running("key=$1", false), "key=$1", "key=$1", true, "key=$1"),
            (rotated, running("key=$1", true), "key=$1", both, true, both),
            (rotated, running(both, true), both, rotated, true, rotated),
            ("key=$1", running(rotated, true), "key=$1", both, true, both),
            (barbican, running("key_id=1", true), "key_id=1", "key_id=1 key_id_b=2", true, "key_id=1"),
            (barbican, running("key_id=1 key_id_b=2", true), "key_id=1", barbican, true, barbican),
        ] {
            let plan = Encryption::plan(&proxy(with_file(asked)), &live, &recorded(record)).unwrap().unwrap();
            assert_eq!(plan.keymaster, keymaster(pods_get), "{asked} after {record}");
            assert_eq!(plan.is_enabled, is_enabled, "{asked} after {record}");
            assert_eq!(plan.record, keymaster(on_record), "{asked} after {record}");
        }
    }
}
