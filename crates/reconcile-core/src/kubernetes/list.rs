//! Lists, a page at a time.

use std::fmt::{self, Debug};

use kube::Api;
use kube::api::{ListMeta, ListParams};
use kube::core::Request;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::server::ApiServer;

const PAGE_SIZE: u32 = 250;

/// Like [`Api::list`], a page at a time. It is for what [`Pass`](crate::Pass) does not cover, and sets no trigger.
///
/// One item that cannot be decoded fails the list, so list a custom resource as a
/// [`DeserializeGuard`](kube::core::DeserializeGuard).
///
/// # Errors
///
/// A request failed.
pub async fn list_paged<T: Clone + Debug + DeserializeOwned + kube::Resource>(
    api: &Api<T>,
    params: ListParams,
) -> kube::Result<Vec<T>> {
    let mut params = params.limit(PAGE_SIZE);
    let mut items = Vec::new();
    loop {
        let mut page = api.list(&params).await?;
        page.items.iter_mut().for_each(|item| item.meta_mut().managed_fields = None);
        items.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params.continue_token = Some(token),
            None => return Ok(items),
        }
    }
}

impl ApiServer {
    /// Hands each item to `visit`, and returns the list's version. Only one item at a time is decoded, since a decoded
    /// page is many times the size of its text.
    pub async fn list(
        &self,
        collection: &Request,
        mut params: ListParams,
        visit: &mut (dyn FnMut(Value) + Send),
    ) -> kube::Result<String> {
        params.limit.get_or_insert(PAGE_SIZE);
        loop {
            let request = collection.list(&params).map_err(kube::Error::BuildRequest)?;
            let text = self.client.request_text(request).await?;
            let page = serde_json::Deserializer::from_str(&text).deserialize_map(Page(visit));
            let page = page.map_err(kube::Error::SerdeError)?;
            match page.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params.continue_token = Some(token),
                None => return Ok(page.resource_version.unwrap_or_default()),
            }
        }
    }

    /// The present version of the whole store. A list of one item is the cheapest way to learn it.
    pub async fn present_version(&self, collection: &Request) -> kube::Result<String> {
        self.version_of(collection, &ListParams::default().limit(1)).await
    }

    /// The version that the server's cache of a kind has reached.
    pub async fn cached_version(&self, collection: &Request) -> kube::Result<String> {
        // A list from the cache ignores any limit, so this one selects a name that no object can have.
        self.version_of(collection, &ListParams::default().fields("metadata.name=%").match_any()).await
    }

    async fn version_of(&self, collection: &Request, params: &ListParams) -> kube::Result<String> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ListMeta,
        }
        let request = collection.list_metadata(params).map_err(kube::Error::BuildRequest)?;
        Ok(self.client.request::<Head>(request).await?.metadata.resource_version.unwrap_or_default())
    }
}

struct Page<'a>(&'a mut (dyn FnMut(Value) + Send));

impl<'de> Visitor<'de> for Page<'_> {
    type Value = ListMeta;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<ListMeta, A::Error> {
        let mut metadata = None;
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => fields.next_value_seed(Items(self.0))?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        metadata.ok_or_else(|| serde::de::Error::missing_field("metadata"))
    }
}

struct Items<'a>(&'a mut (dyn FnMut(Value) + Send));

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the items of a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
}
