//! Talking to the API server, in plain JSON so that no field is lost and no object is unreadable.

pub(crate) mod client;
pub(crate) mod decode;
pub(crate) mod diff;
pub(crate) mod events;
pub(crate) mod managed_fields;
pub(crate) mod writer;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GetParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::Value;

/// The API server, and the field manager that we write as.
#[derive(Clone)]
pub(crate) struct Server {
    pub client: Client,
    pub manager: &'static str,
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

impl Server {
    /// `None` only when the server says that this very object does not exist. A 404 for a whole kind, or from
    /// a proxy, is an error.
    pub async fn get(&self, address: &Address) -> kube::Result<Option<Value>> {
        match self.send(address.collection.get(&address.name, &GetParams::default())).await {
            Err(kube::Error::Api(status))
                if status.is_not_found() && status.details.as_ref().is_some_and(|of| !of.name.is_empty()) =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    pub async fn merge(
        &self,
        address: &Address,
        subresource: Option<&str>,
        patch: &Value,
    ) -> kube::Result<Value> {
        let params = PatchParams { field_manager: Some(self.manager.to_owned()), ..Default::default() };
        let (Address { collection, name }, patch) = (address, Patch::Merge(patch));
        self.send(match subresource {
            Some(subresource) => collection.patch_subresource(subresource, name, &params, &patch),
            None => collection.patch(name, &params, &patch),
        })
        .await
    }

    pub async fn create(&self, collection: &Request, object: &Value) -> kube::Result<Value> {
        let params = kube::api::PostParams { field_manager: Some(self.manager.to_owned()), dry_run: false };
        self.send(collection.create(&params, object.to_string().into_bytes())).await
    }

    pub async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<Value> {
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// Whether users' text can stand as a name in a URL, or as a value in a selector, without changing its meaning.
/// Nothing that the runtime reads can have any other name.
pub(crate) fn is_plain(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

/// A text field of an object's metadata, or `""`.
pub(crate) fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}

/// The time as Kubernetes writes it.
pub(crate) fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_that_would_redirect_a_request_is_not_plain() {
        for text in ["", "..", "../secrets/a", "a?watch=1", "a#b", "a%2Fb", "a b", "a,b=c", "é"] {
            assert!(!super::is_plain(text), "{text}");
        }
        assert!(super::is_plain("system:web-1.example_A"));
    }
}
