//! What a webhook is given, and what it answers.

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::admission::{AdmissionRequest, Operation};
use serde_json::{Value, json};

use crate::kubernetes::{Address, ApiServer, decode, is_plain};
use crate::object::Object;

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
    /// Without the object.
    fields: AdmissionRequest<DynamicObject>,
    object: Value,
    server: ApiServer,
}

impl Request {
    pub(super) fn new(mut fields: AdmissionRequest<DynamicObject>, server: ApiServer) -> Self {
        let mut object = Value::Null;
        if let Some(DynamicObject { types, metadata, data }) = fields.object.take() {
            object = data;
            object["metadata"] = json!(metadata);
            json_patch::merge(&mut object, &json!(types.unwrap_or_default()));
        }
        Self { fields, object, server }
    }

    /// Whether the object is a `T` that is being created.
    pub fn creates<T: Object>(&self) -> bool {
        let kind = GroupVersionKind::gvk(&T::group(&()), &T::version(&()), &T::kind(&()));
        self.fields.operation == Operation::Create && self.fields.kind == kind
    }

    /// The object as it would be stored, with every field that the server knows.
    pub fn object(&self) -> &Value {
        &self.object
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

    pub(super) fn namespace(&self) -> &str {
        self.fields.namespace.as_deref().unwrap_or_default()
    }
}

/// Lets an object in. The default changes nothing.
#[derive(Debug, Default)]
pub struct Admission {
    pub(super) patch: Vec<Value>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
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

    /// Shows a line only where `--mode` withholds the change, to say what that would have been.
    pub fn note(&mut self, message: impl Into<String>) {
        self.notes.push(message.into());
    }
}
