//! Mutating admission webhooks, for [`Operator::webhook`](crate::Operator::webhook).
//!
//! They are served only with `--webhook-bind-address`, and then by every replica, whether it leads or not. The
//! certificate is either read from a folder or issued and renewed by the replicas themselves.

mod certificate;
mod issuer;
mod review;
pub(crate) mod server;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::NamespaceResourceScope;
use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::Object;
use crate::kubernetes::{Address, Server, decode, is_plain};

/// Decides about the objects that the API server sends to one path.
///
/// Objects outside `--namespace` are admitted without asking. Unless `--mode` is `Reconcile`, a change or a
/// denial becomes a warning.
#[async_trait]
pub trait Webhook: Send + Sync + 'static {
    /// Must have no side effects. An `Err` denies the request, and its text is shown to whoever sent it.
    async fn admit(&self, request: &Request) -> Result<Admission>;
}

/// A write that the API server is about to store.
pub struct Request {
    fields: Value,
    server: Server,
}

impl Request {
    /// Whether the object is a `T` that is being created.
    pub fn creates<T: Object>(&self) -> bool {
        let kind = json!({"group": T::group(&()), "version": T::version(&()), "kind": T::kind(&())});
        self.fields["operation"] == "CREATE" && self.fields["kind"] == kind
    }

    /// The object as it would be stored, with every field that the server knows.
    pub fn object(&self) -> &Value {
        &self.fields["object"]
    }

    /// Reads another object in the request's namespace.
    ///
    /// # Errors
    ///
    /// The server refused. `None` always means "no such object".
    pub async fn get<T: Object<Scope = NamespaceResourceScope>>(&self, name: &str) -> Result<Option<T>> {
        if !is_plain(name) || !is_plain(self.namespace()) {
            return Ok(None);
        }
        let address = Address::new(&ApiResource::erase::<T>(&()), Some(self.namespace()), name);
        let read = async { self.server.get(&address).await?.as_ref().map(decode::strictly).transpose() };
        read.await.with_context(|| format!("Reading {} {name}", T::kind(&())))
    }

    fn namespace(&self) -> &str {
        self.fields["namespace"].as_str().unwrap_or_default()
    }
}

/// Lets an object in. The default changes nothing.
#[derive(Debug, Default)]
pub struct Admission {
    patch: Vec<Value>,
    warnings: Vec<String>,
}

impl Admission {
    /// Appends a JSON Patch `add`, which sets a field or inserts into a list. The parent of `pointer` must exist.
    pub fn add(&mut self, pointer: &str, value: Value) {
        self.patch.push(json!({"op": "add", "path": pointer, "value": value}));
    }

    /// Shows a line to whoever sent the request.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }
}
