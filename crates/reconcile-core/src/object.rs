//! The typed objects that the runtime reads and writes.

use std::any::TypeId;

use k8s_openapi::ClusterResourceScope;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A typed Kubernetes resource. Every k8s-openapi kind and every `#[derive(CustomResource)]` is one.
pub trait Object:
    kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

pub(crate) fn is_namespaced<T: Object<Scope: 'static>>() -> bool {
    TypeId::of::<T::Scope>() != TypeId::of::<ClusterResourceScope>()
}
