//! Who may log in: the users Secret and the SwiftUsers, put into one file that running pods read again when it changes.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass, SecretData, digest};
use serde_json::json;

use super::live::Live;
use super::validate::{Proxy, shared_labels};
use crate::api::{AuthMethod, SwiftProxy, SwiftUser};
use crate::tenancy::{
    self, ACCESS_FILE, AccessFile, Login, MOST_KEYS, MOST_KEYS_PER_NAMESPACE, SIGNING_KEY, SigningKey,
};
use crate::{ini, inputs, kept, pod};

const FIRST_USER: &str = "admin.admin";
/// On a pod: a digest of the file. The kubelet refreshes volumes when a pod changes, and otherwise within minutes.
const PUBLISHED: &str = "swift.openstack.org/access";

type Logins = BTreeMap<String, Login>;

pub struct Sources {
    signing_key: Option<String>,
    users: Users,
    /// Those of allowed namespaces that name this store, the oldest first.
    tenants: Vec<SwiftUser>,
    /// For a signing key that has yet to be made.
    random_key: String,
}

enum Users {
    InKeystone,
    /// Each key of the Secret with its line of text, if it has one.
    InSecret(BTreeMap<String, Option<String>>),
    Missing(Outcome),
    ToBeGenerated {
        key: String,
    },
}

pub struct Plan {
    /// Secrets that outlive the proxy and do not exist yet.
    kept: Vec<Secret>,
    file: AccessFile,
    secret_name: String,
    /// What is wrong with the users Secret. The users that it concerns stay as they were.
    pub users_problem: Option<Outcome>,
}

impl Sources {
    pub async fn observe(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, method: AuthMethod) -> Result<Self> {
        let signing =
            inputs::secret(pass, "metadata.name", &tenancy::signing_secret_name(&proxy.name)).await?;
        let signing_key =
            signing.ok().map(|it| it.line(SIGNING_KEY).map(|key| key.trim().to_owned())).transpose()?;
        let random_key = kept::random_text()? + &kept::random_text()?;
        if method == AuthMethod::Keystone {
            return Ok(Self { signing_key, users: Users::InKeystone, tenants: Vec::new(), random_key });
        }

        let users = match inputs::secret(pass, "spec.auth.usersSecret", &proxy.users_name()).await? {
            Ok(secret) => Users::InSecret(lines(&secret)),
            Err(missing) if proxy.own_users_name().is_some() => Users::Missing(missing),
            Err(_) => Users::ToBeGenerated { key: kept::random_text()? },
        };
        let mut tenants = pass.list_everywhere::<SwiftUser>().await?;
        tenants.retain(|user| {
            user.metadata.deletion_timestamp.is_none()
                && tenancy::store_namespace(user, &user.spec.store_namespace) == proxy.namespace
                && tenancy::allows(pass.object(), &user.namespace().unwrap_or_default())
        });
        tenants.sort_by_cached_key(|user| (user.creation_timestamp(), user.namespace(), user.name_any()));
        Ok(Self { signing_key, users, tenants, random_key })
    }
}

pub fn plan(proxy: &Proxy, live: Option<&AccessFile>, sources: Sources) -> Plan {
    let mut kept = Vec::new();
    let mut keep =
        |name: &str, key, value: &str| kept.push(kept::secret(kept::metadata(name, None), key, value.into()));
    // Every SwiftUser's key follows from this one, so a deleted Secret comes back with the same.
    let signing_key = SigningKey(sources.signing_key.unwrap_or_else(|| {
        let key = live.map_or(sources.random_key, |file| file.signing_key.0.clone());
        keep(&tenancy::signing_secret_name(&proxy.name), SIGNING_KEY, &key);
        key
    }));

    let mut users = live.map(|file| file.users.clone()).unwrap_or_default();
    // Pods that a change to Keystone has yet to replace keep the logins that they have.
    if !matches!(sources.users, Users::InKeystone) {
        users.retain(|name, _| !tenancy::is_tenant(name));
    }
    let users_problem = match sources.users {
        Users::InKeystone => None,
        Users::Missing(problem) => Some(problem),
        Users::ToBeGenerated { key } => {
            keep(&proxy.users_name(), FIRST_USER, &key);
            update_owners(&mut users, [(FIRST_USER.to_owned(), Some(key))].into());
            None
        }
        Users::InSecret(entries) => update_owners(&mut users, entries)
            .map(|why| Outcome::stalled("InvalidSecret", format!("Secret {} {why}", proxy.users_name()))),
    };
    users.extend(tenant_logins(&signing_key, &sources.tenants));
    let file = AccessFile { signing_key, users, quotas: proxy.quotas.clone() };
    Plan { kept, file, secret_name: tenancy::access_secret_name(&proxy.name), users_problem }
}

pub async fn publish(pass: &mut Pass<SwiftProxy>, live: &Live, plan: &Plan) -> Result<()> {
    for secret in &plan.kept {
        kept::create(pass, secret).await?;
    }
    let text = json!(plan.file).to_string();
    let published = digest(&text);
    pass.apply(kept::secret(pod::named(&plan.secret_name, shared_labels()), ACCESS_FILE, text)).await?;

    for pod in live.pods.iter().filter(|pod| needs_refresh(pod, &published)) {
        let action = format!("have the kubelet refresh the users of pod {}", pod.name_any());
        let patch = json!({"metadata": {"annotations": {PUBLISHED: published}}});
        match pass.amend(pod, action, patch).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(it)) if it.is_not_found()) => {
            }
            result => _ = result?,
        }
    }
    Ok(())
}

fn needs_refresh(pod: &Pod, published: &str) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
        && pod.spec.as_ref().is_some_and(|spec| pod::container(spec, tenancy::AGENT).is_some())
        && pod.annotations().get(PUBLISHED).is_none_or(|it| it != published)
}

fn lines(secret: &SecretData) -> BTreeMap<String, Option<String>> {
    secret.entries().map(|(key, _)| (key.to_owned(), secret.line(key).ok().map(str::to_owned))).collect()
}

/// Makes `users` those of the Secret, and returns its first problem. Swift's groups are split at commas and its
/// accounts at underscores, and a key travels in a header.
fn update_owners(users: &mut Logins, entries: BTreeMap<String, Option<String>>) -> Option<String> {
    let mut previous = std::mem::take(users);
    let mut problem = None;
    for (name, key) in entries {
        let parts = name.split_once('.').filter(|(account, user)| !account.is_empty() && !user.is_empty());
        let Some((account, user)) = parts.filter(|_| !name.contains('_')) else {
            problem
                .get_or_insert(format!("has the key {name}; name each <account>.<user>, with no underscore"));
            continue;
        };
        let login = format!("{account}:{user}");
        if let Some(key) = key.filter(|key| ini::is_line(key) && !key.contains(char::is_whitespace)) {
            users.insert(login, Login::owner(&key));
        } else {
            problem.get_or_insert(format!("must give {name} a value that is text without white space"));
            users.extend(previous.remove_entry(&login));
        }
    }
    problem
}

/// The limits keep the file within a Secret's size, so that no tenant can block a change to it.
fn tenant_logins(signing_key: &SigningKey, tenants: &[SwiftUser]) -> Logins {
    let mut logins = Logins::new();
    let mut counts = BTreeMap::<String, usize>::new();
    for user in tenants.iter().filter(|user| user.name_any().len() <= 63) {
        let Some((role, keys)) = user.status.as_ref().and_then(|it| Some((it.role?, &it.keys))) else {
            continue;
        };
        let count = counts.entry(user.namespace().unwrap_or_default()).or_default();
        for key in keys.iter().filter(|key| tenancy::is_key_id(&key.id)) {
            if *count < MOST_KEYS_PER_NAMESPACE && logins.len() < MOST_KEYS {
                logins.extend([signing_key.login(user, role, key)]);
                *count += 1;
            }
        }
    }
    logins
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::super::validate::tests::proxy;
    use super::*;

    fn tenant(namespace: &str, name: &str) -> SwiftUser {
        let key = json!({"id": "0123456789ab", "expires": "2030-01-01T00:00:00Z"});
        let status = json!({"role": "ReadWrite", "keys": [key]});
        let metadata = json!({"namespace": namespace, "name": name, "uid": "0".repeat(36)});
        from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
    }

    fn in_secret(entries: &[(&str, &str)]) -> Users {
        Users::InSecret(entries.iter().map(|&(name, key)| (name.to_owned(), Some(key.to_owned()))).collect())
    }

    #[test]
    fn a_mistake_locks_nobody_out_and_holds_up_no_removal() {
        let users = ["lab:ann", "lab:bob", "ns.shop:gone"].map(|name| (name.to_owned(), Login::owner("old")));
        let live = AccessFile {
            signing_key: SigningKey("in use".into()),
            users: users.into(),
            ..Default::default()
        };
        let missing = Users::Missing(Outcome::waiting("SecretNotFound", ""));
        let cases: [(_, &[&str], _); 7] = [
            (in_secret(&[("lab.ann", "k%=#"), ("a.b.c", "k")]), &["a:b.c=k", "lab:ann=k%=#"], None),
            (in_secret(&[]), &[], None),
            (in_secret(&[("lab.ann", "k .reseller_admin")]), &["lab:ann=old"], Some("InvalidSecret")),
            (in_secret(&[("a", "k"), ("a.", "k"), (".a", "k"), ("a_b.c", "k")]), &[], Some("InvalidSecret")),
            (missing, &["lab:ann=old", "lab:bob=old"], Some("SecretNotFound")),
            (Users::ToBeGenerated { key: "new".into() }, &["admin:admin=new"], None),
            (Users::InKeystone, &["lab:ann=old", "lab:bob=old", "ns.shop:gone=old"], None),
        ];
        for (users, expected, problem) in cases {
            let sources =
                Sources { signing_key: None, users, tenants: Vec::new(), random_key: "random".into() };
            let plan = plan(&proxy(json!({})), Some(&live), sources);
            let logins: Vec<_> =
                plan.file.users.iter().map(|(name, it)| format!("{name}={}", it.key)).collect();
            assert_eq!(logins, expected);
            assert_eq!(plan.users_problem.map(|it| it.reason()), problem, "{expected:?}");
            assert_eq!(plan.kept[0].data.as_ref().unwrap()[SIGNING_KEY].0, b"in use");
        }
    }

    #[test]
    fn no_number_of_users_outgrows_the_secret_or_crowds_out_earlier_ones() {
        let long = |number: usize| format!("{number:063}");
        let tenants: Vec<_> = (0..4000).map(|number| tenant(&long(number / 200), &long(number))).collect();
        let logins = tenant_logins(&SigningKey::default(), &tenants);
        assert_eq!(logins.len(), MOST_KEYS);
        assert!(json!(logins).to_string().len() < 800_000);
        let of_first = logins.keys().filter(|name| name.starts_with(&tenancy::account(&long(0))));
        assert_eq!(of_first.count(), MOST_KEYS_PER_NAMESPACE);
    }

    proptest::proptest! {
        #[test]
        fn no_entry_of_the_users_secret_reaches_a_namespaces_account(name in "(ns\\.)?[ns._-]{0,6}", key in "[a\\s\\x00]{1,3}") {
            let mut users = Logins::new();
            update_owners(&mut users, [(name, Some(key))].into());
            for (name, login) in users {
                assert!(!tenancy::is_tenant(&name) && !name.contains('_'));
                assert!(login.key.chars().all(|it| it == 'a'));
            }
        }
    }
}
