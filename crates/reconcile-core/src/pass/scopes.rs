//! Reads of a kind that some installations have with namespaces and others without.

use anyhow::Result;
use kube::api::ApiResource;

use super::Pass;
use super::reads::typed;
use crate::kubernetes::is_plain;
use crate::object::Object;

impl<K: Object> Pass<K> {
    /// Whether the installed CRD of a kind has namespaces, whatever its type says. One that is not installed has none.
    ///
    /// A child of such a kind is written like any other, with or without a namespace in its metadata.
    ///
    /// # Errors
    ///
    /// The server could not be asked. Its answer is kept for a minute.
    pub async fn is_namespaced<T: Object>(&self) -> Result<bool> {
        let context = &self.state.context;
        context.discovery.is_namespaced(&context.server.client, &ApiResource::erase::<T>(&())).await
    }

    /// Like [`get`](Self::get), in the scope that [`is_namespaced`](Self::is_namespaced) has shown.
    pub async fn get_at<T: Object>(&mut self, namespace: Option<&str>, name: &str) -> Result<Option<T>> {
        let resource = ApiResource::erase::<T>(&());
        let found = self.state.read(&resource, namespace, name).await?;
        found.map(|value| typed(&resource, &value)).transpose()
    }

    /// Like [`list`](Self::list), in the scope that [`is_namespaced`](Self::is_namespaced) has shown.
    pub async fn list_at<T: Object>(
        &mut self,
        namespace: Option<&str>,
        label: &str,
        value: &str,
    ) -> Result<Vec<T>> {
        if !is_plain(value) || value.len() > 63 || value.contains(':') {
            return Ok(Vec::new());
        }
        self.state.list(namespace, Some((label, value))).await
    }
}
