//! Single requests to the API server.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, GetParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::freshness::Freshness;
use super::lean::Lean;

/// The API server, and the field manager that we write as.
#[derive(Clone)]
pub(crate) struct ApiServer {
    pub client: Client,
    pub manager: &'static str,
    pub freshness: Arc<Freshness>,
}

/// Where one object lives.
#[derive(Clone)]
pub(crate) struct Address {
    pub collection: Request,
    pub name: String,
}

impl Address {
    pub fn new(resource: &ApiResource, namespace: Option<&str>, name: &str) -> Self {
        Self { collection: collection(resource, namespace), name: name.to_owned() }
    }
}

pub(crate) fn collection(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}

impl ApiServer {
    /// `None` only when the server says that this very object does not exist. A 404 for a whole kind, or from
    /// a proxy, is an error.
    pub async fn get(&self, address: &Address) -> kube::Result<Option<Value>> {
        self.get_as(address).await
    }

    /// Like [`get`](Self::get), without `managedFields`.
    pub async fn get_lean(&self, address: &Address) -> kube::Result<Option<Value>> {
        Ok(self.get_as(address).await?.map(|Lean(object)| object))
    }

    async fn get_as<T: DeserializeOwned>(&self, address: &Address) -> kube::Result<Option<T>> {
        match self.send(address.collection.get(&address.name, &GetParams::default())).await {
            Err(kube::Error::Api(status))
                if status.is_not_found() && status.details.as_ref().is_some_and(|of| !of.name.is_empty()) =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    pub async fn merge<T: DeserializeOwned>(
        &self,
        address: &Address,
        subresource: Option<&str>,
        patch: &Value,
    ) -> kube::Result<T> {
        let params = PatchParams { field_manager: Some(self.manager.to_owned()), ..Default::default() };
        let Address { collection, name } = address;
        let patch = Patch::Merge(patch);
        self.send(match subresource {
            Some(subresource) => collection.patch_subresource(subresource, name, &params, &patch),
            None => collection.patch(name, &params, &patch),
        })
        .await
    }

    pub async fn create<T: DeserializeOwned>(&self, collection: &Request, object: &Value) -> kube::Result<T> {
        let params = kube::api::PostParams { field_manager: Some(self.manager.to_owned()), dry_run: false };
        self.send(collection.create(&params, object.to_string().into_bytes())).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<T> {
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// The HTTP status, if the API server itself refused a request.
pub(crate) fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
