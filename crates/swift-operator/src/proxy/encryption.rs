//! Encryption at rest. An object can be read only with the key that wrote it, so a key that is in use never goes.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::{Outcome, Pass};
use serde_json::json;

use super::auth::{Auth, Keystone, Login};
use super::config::{KEYMASTER, MAIN, USERS, has_filter};
use super::in_use::InUse;
use super::validate::Proxy;
use crate::api::SwiftProxy;
use crate::checks::given;
use crate::{ini, inputs, kept};

const SECRET_KEY: &str = "rootSecret";
const LOCAL: &str = "keymaster";
const BARBICAN: &str = "kms_keymaster";

#[derive(Debug, PartialEq)]
pub struct Encryption {
    /// The name of the filter, and of the section in `file`.
    pub keymaster: &'static str,
    pub file: String,
    /// Whether new objects are encrypted. Old ones are decrypted either way.
    pub is_enabled: bool,
}

impl Encryption {
    pub async fn read(
        pass: &mut Pass<SwiftProxy>,
        proxy: &Proxy,
        in_use: &InUse,
        auth: &Auth,
    ) -> Result<Option<Self>> {
        let mut root = None;
        if let Some(name) = given(&proxy.spec.encryption_secret) {
            let text = inputs::secret_line(pass, name, SECRET_KEY).await?;
            if !BASE64_STANDARD.decode(&text).is_ok_and(|bytes| bytes.len() >= 32) {
                let message =
                    format!("The key {SECRET_KEY} of Secret {name} must be at least 32 bytes in base64");
                bail!(Outcome::stalled("InvalidSecret", message));
            }
            root = Some(text);
        }
        let password = match auth {
            Auth::Keystone(Keystone { login: Login::Password { password, .. }, .. }) => {
                Some(password.as_str())
            }
            _ => None,
        };
        // The config goes with the SwiftProxy, so the key has a Secret of its own that outlives it.
        let name = format!("{}-keymaster", proxy.name);
        let record = pass.get::<Secret>(&name).await?;
        let recorded =
            record.as_ref().and_then(|it| str::from_utf8(&it.data.as_ref()?.get(KEYMASTER)?.0).ok());
        let running =
            recorded.or(Some(in_use.keymaster.as_str()).filter(|_| in_use.has_filter("encryption")));
        let chosen = Self::choose(proxy, running, root.as_deref(), password)?;
        if let Some(Self { file, .. }) = chosen.as_ref().filter(|it| Some(it.file.as_str()) != recorded) {
            let new = kept::secret(kept::metadata(&name, None), KEYMASTER, file.clone());
            match &record {
                Some(old) => {
                    _ = kept::patch(pass, old, format!("update Secret {name}"), json!({"data": new.data}))
                        .await?
                }
                None => kept::create(pass, &new).await?,
            }
        }
        Ok(chosen)
    }

    fn choose(
        proxy: &Proxy,
        running: Option<&str>,
        root: Option<&str>,
        password: Option<&str>,
    ) -> Result<Option<Self>, Outcome> {
        let is_enabled = proxy.spec.encryption_enabled;
        let file = match (proxy.spec.default_config_overwrite.get(KEYMASTER), root, running) {
            (Some(own), ..) if is_enabled || running.is_some() => own.clone(),
            (_, Some(root), _) => {
                let mut file = ini::Writer::default();
                file.section(LOCAL).set("encryption_root_secret", root);
                file.finish()
            }
            (_, None, Some(running)) => {
                password.map_or(running.to_owned(), |new| with_password(running, new))
            }
            (_, None, None) if is_enabled => {
                let message = format!(
                    "spec.encryptionEnabled needs a key; set spec.encryptionSecret or, for one that is in \
                     Barbican, give {KEYMASTER} in spec.defaultConfigOverwrite"
                );
                return Err(Outcome::stalled("EncryptionKeyMissing", message));
            }
            (_, None, None) => return Ok(None),
        };
        let old_keys = [(LOCAL, "encryption_root_secret"), (BARBICAN, "key_id")];
        if old_keys.iter().any(|(section, key)| {
            running
                .and_then(|old| ini::text(old, section, key))
                .is_some_and(|old| ini::text(&file, section, key) != Some(old))
        }) {
            let message = format!(
                "spec.encryptionSecret or the override {KEYMASTER} gives another key than the one in use, with \
                 which stored objects could not be read; give that one, which Secret {}-keymaster has",
                proxy.name
            );
            return Err(Outcome::stalled("EncryptionKeyDiffers", message));
        }
        let overrides =
            [MAIN, USERS].map(|key| proxy.spec.default_config_overwrite.get(key).map_or("", String::as_str));
        let overrides = overrides.join("\n");
        if ini::text(&overrides, "pipeline:main", "pipeline").is_some()
            && !has_filter(&overrides, "encryption")
        {
            let message = "spec.defaultConfigOverwrite sets a pipeline without the filter encryption; add it";
            return Err(Outcome::stalled("InvalidSpec", message));
        }
        let keymaster = if file.contains(&format!("[{BARBICAN}]")) { BARBICAN } else { LOCAL };
        Ok(Some(Self { keymaster, file, is_enabled }))
    }
}

/// Barbican is reached as the service user, whose password may have changed.
fn with_password(file: &str, password: &str) -> String {
    let mut new = ini::Writer::default();
    new.set("password", password);
    let new = new.finish();
    file.split_inclusive('\n').map(|line| if line.starts_with("password =") { &new } else { line }).collect()
}

#[cfg(test)]
mod tests {
    use super::super::validate::tests::proxy;
    use super::*;

    #[test]
    fn a_key_that_is_in_use_is_never_dropped_or_replaced() {
        let local = "[keymaster]\nencryption_root_secret = one\n";
        let [barbican, rotated] =
            ["old", "new"].map(|it| format!("[kms_keymaster]\nkey_id = 1\npassword = {it}\n"));
        for (is_enabled, running, root, expected) in [
            (false, "", None, Ok(None)),
            (true, "", None, Err("EncryptionKeyMissing")),
            (true, "", Some("one"), Ok(Some((LOCAL, local)))),
            (false, "", Some("one"), Ok(Some((LOCAL, local)))),
            (false, local, None, Ok(Some((LOCAL, local)))),
            (true, local, Some("two"), Err("EncryptionKeyDiffers")),
            (true, &barbican, Some("one"), Err("EncryptionKeyDiffers")),
            (false, &barbican, None, Ok(Some((BARBICAN, &rotated)))),
        ] {
            let proxy = proxy(json!({"encryptionEnabled": is_enabled}));
            let chosen = Encryption::choose(&proxy, given(running), root, Some("new"));
            let expected = expected.map(|it| {
                it.map(|(keymaster, file)| Encryption { keymaster, file: file.into(), is_enabled })
            });
            assert_eq!(chosen.map_err(|it| it.reason()), expected, "{is_enabled} {running} {root:?}");
        }
        for (key, text, expected) in [
            (KEYMASTER, format!("{local}encryption_root_secret_2 = two\nactive_root_secret_id = 2\n"), None),
            (KEYMASTER, local.replace("one", "two"), Some("EncryptionKeyDiffers")),
            (USERS, "[pipeline:main]\npipeline = cache proxy-server\n".into(), Some("InvalidSpec")),
        ] {
            let proxy = proxy(json!({"defaultConfigOverwrite": {key: text}}));
            let refusal = Encryption::choose(&proxy, Some(local), None, None).err();
            assert_eq!(refusal.map(|it| it.reason()), expected, "{text}");
        }
    }
}
