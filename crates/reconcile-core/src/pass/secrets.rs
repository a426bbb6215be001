//! The one way in which operators read a Secret that an object names.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, ObjectMeta};
use kube::{Resource, ResourceExt};

use super::Pass;
use super::reads::typed;
use crate::allow;
use crate::object::Object;
use crate::outcome::Outcome;
use crate::triggers::Target;

/// An object's reference to a Secret.
#[derive(Clone, Copy, Debug)]
pub struct SecretRef<'a> {
    /// `None` or empty for the object's own namespace, which for a cluster-scoped object is the operator's.
    pub namespace: Option<&'a str>,
    /// The Secret's name.
    pub name: &'a str,
    /// The field that holds the reference, such as `spec.secretRef`, for messages.
    pub field: &'a str,
}

/// A Secret that may be used. No error of its methods quotes a value.
pub struct SecretData {
    metadata: ObjectMeta,
    values: BTreeMap<String, ByteString>,
    /// Kind and name, for messages.
    title: String,
}

impl<K: Object> Pass<K> {
    /// Reads a Secret that this object names. This object wakes when it changes.
    ///
    /// A Secret outside the object's own namespace must [allow](crate::ALLOW_ANNOTATION) its use. The inner error says
    /// that the Secret is missing (`SecretNotFound`) or does not allow it (`SecretForbidden`). A missing Secret of
    /// another namespace is reported like one that does not allow it, so that nobody learns which exist there.
    ///
    /// # Errors
    ///
    /// The request failed.
    pub async fn secret(&mut self, reference: SecretRef<'_>) -> Result<Result<SecretData, Outcome>> {
        let holder = self.holder(self.object());
        self.read_secret(holder, reference).await
    }

    /// Like [`secret`](Self::secret), for a reference in another object, such as a connection that this one uses.
    pub async fn secret_for<H: Object>(
        &mut self,
        holder: &H,
        reference: SecretRef<'_>,
    ) -> Result<Result<SecretData, Outcome>> {
        let holder = self.holder(holder);
        self.read_secret(holder, reference).await
    }

    /// The namespace that the operator runs in, where cluster-scoped objects keep their Secrets.
    pub fn operator_namespace(&self) -> String {
        let named = std::env::var("POD_NAMESPACE").unwrap_or_default();
        match named.trim() {
            "" => self.client().default_namespace().to_owned(),
            named => named.to_owned(),
        }
    }

    fn holder(&self, object: &impl Resource<DynamicType = ()>) -> Holder {
        let home = object.namespace().unwrap_or_else(|| self.operator_namespace());
        Holder { home, tenant: allow::tenant_of(object), is_cluster_scoped: object.namespace().is_none() }
    }

    async fn read_secret(
        &mut self,
        holder: Holder,
        reference: SecretRef<'_>,
    ) -> Result<Result<SecretData, Outcome>> {
        let namespace = holder.namespace_of(reference);
        let secret = if holder.is_cluster_scoped {
            // A chart grants the Secrets of such a holder in single namespaces, whoever reads them.
            let resource = ApiResource::erase::<Secret>(&());
            let target = Target { resource: &resource, namespace: Some(namespace) };
            let view = self.state.view_of(&resource);
            let found = self.state.read_watching(&target, Some(namespace), reference.name, view).await?;
            found.map(|secret| typed(&resource, &secret)).transpose()?
        } else {
            self.get_in::<Secret>(namespace, reference.name).await?
        };
        Ok(holder.open(reference, secret))
    }
}

/// The object that holds a reference.
struct Holder {
    /// The namespace whose Secrets it may use unasked.
    home: String,
    /// The name by which other Secrets allow it.
    tenant: String,
    is_cluster_scoped: bool,
}

impl Holder {
    fn namespace_of<'a>(&'a self, reference: SecretRef<'a>) -> &'a str {
        reference.namespace.map(str::trim).filter(|namespace| !namespace.is_empty()).unwrap_or(&self.home)
    }

    fn open(&self, reference: SecretRef<'_>, secret: Option<Secret>) -> Result<SecretData, Outcome> {
        let SecretRef { name, field, .. } = reference;
        let namespace = self.namespace_of(reference);
        let is_home = namespace == self.home;
        let title = if is_home && self.home == self.tenant {
            format!("Secret {name}")
        } else {
            format!("Secret {namespace}/{name}")
        };
        match secret.filter(|secret| is_home || allow::lists(secret, &self.tenant)) {
            Some(Secret { metadata, data, .. }) => {
                Ok(SecretData { metadata, values: data.unwrap_or_default(), title })
            }
            None if is_home => Err(Outcome::waiting(
                "SecretNotFound",
                format!("{title} does not exist; create it or correct {field}"),
            )),
            None => {
                let cure = allow::command("Secret", Some(namespace), name, &self.tenant);
                let message = format!(
                    "{title}, which {field} names, is missing or does not allow its use by {}; {cure}",
                    self.tenant
                );
                Err(Outcome::stalled("SecretForbidden", message))
            }
        }
    }
}

impl SecretData {
    /// The Secret's metadata. Its resource version changes with every edit, even one that wakes nobody.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    /// All keys with their values.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.0.as_slice()))
    }

    /// The value of a key, exactly as it is stored.
    ///
    /// # Errors
    ///
    /// It is missing or empty: `SecretKeyMissing`.
    pub fn bytes(&self, key: &str) -> Result<&[u8], Outcome> {
        let value = self.values.get(key).map(|value| value.0.as_slice());
        value.filter(|value| !value.is_empty()).ok_or_else(|| self.missing(key))
    }

    /// The value of a key as one line of text, without the byte order mark and the line break that editors and
    /// `echo` add.
    ///
    /// # Errors
    ///
    /// As for [`bytes`](Self::bytes), or it is no such line: `InvalidSecret`.
    pub fn line(&self, key: &str) -> Result<&str, Outcome> {
        let text = str::from_utf8(self.bytes(key)?).ok();
        let text = text.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        match text.filter(|text| !text.contains(['\r', '\n', '\0'])) {
            Some("") => Err(self.missing(key)),
            Some(line) => Ok(line),
            None => Err(self.invalid(format!("must have one line of UTF-8 text under the key {key}"))),
        }
    }

    /// The outcome `InvalidSecret`. `problem` completes a sentence that begins with the Secret's name.
    pub fn invalid(&self, problem: impl AsRef<str>) -> Outcome {
        Outcome::stalled("InvalidSecret", format!("{} {}", self.title, problem.as_ref()))
    }

    fn missing(&self, key: &str) -> Outcome {
        Outcome::waiting("SecretKeyMissing", format!("{} has no value for the key {key}; add it", self.title))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(namespace: Option<&str>, secret: Option<Secret>) -> Result<SecretData, Outcome> {
        let holder = Holder { home: "team".into(), tenant: "team".into(), is_cluster_scoped: false };
        holder.open(SecretRef { namespace, name: "db", field: "spec.secretRef" }, secret)
    }

    fn secret(allowed: &str, value: &[u8]) -> Option<Secret> {
        let mut secret =
            Secret { data: Some([("key".into(), ByteString(value.into()))].into()), ..Secret::default() };
        secret.annotations_mut().insert(allow::ALLOW_ANNOTATION.into(), allowed.into());
        Some(secret)
    }

    #[test]
    fn only_a_secret_of_another_namespace_has_to_allow_its_use() {
        for (namespace, secret, refusal) in [
            (None, secret("", b"x"), None),
            (Some(" "), secret("", b"x"), None),
            (Some("team"), secret("", b"x"), None),
            (None, None, Some("SecretNotFound")),
            (Some("payroll"), secret("team", b"x"), None),
            (Some("payroll"), secret("other", b"x"), Some("SecretForbidden")),
        ] {
            assert_eq!(
                open(namespace, secret).err().map(|outcome| outcome.reason()),
                refusal,
                "{namespace:?}"
            );
        }
    }

    #[test]
    fn a_refusal_does_not_tell_whether_the_secret_exists() {
        assert_eq!(open(Some("payroll"), None).err(), open(Some("payroll"), secret("", b"x")).err());
    }

    #[test]
    fn a_line_is_read_as_people_save_it() {
        let cases: [(&[u8], _); 6] = [
            (b"pass word", Ok("pass word")),
            (b"\xef\xbb\xbfpass\r\n", Ok("pass")),
            (b"", Err("SecretKeyMissing")),
            (b"\n", Err("SecretKeyMissing")),
            (b"one\ntwo", Err("InvalidSecret")),
            (b"\xff\xfep\0", Err("InvalidSecret")),
        ];
        for (value, expected) in cases {
            let data = open(None, secret("", value)).unwrap();
            assert_eq!(data.line("key").map_err(|outcome| outcome.reason()), expected);
        }
    }
}
