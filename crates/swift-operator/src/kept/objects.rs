//! Plain access to the built-in objects of the reconciled object's namespace.

use std::fmt::Debug;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Pass, list_paged};

/// A built-in kind in the reconciled object's namespace.
pub trait Namespaced: Object<Scope = NamespaceResourceScope> + Clone + Debug {}

impl<T: Object<Scope = NamespaceResourceScope> + Clone + Debug> Namespaced for T {}

pub fn api<K: Object, T: Namespaced>(pass: &Pass<K>) -> Api<T> {
    Api::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default())
}

/// All objects of a kind in the namespace. Unlike a read through the pass, this wakes nothing.
pub async fn list_metadata<K: Object, T: Namespaced>(
    pass: &mut Pass<K>,
) -> Result<Vec<PartialObjectMeta<T>>> {
    let api = Api::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default());
    list_paged(&api, Default::default()).await.with_context(|| format!("Listing {}", T::plural(&())))
}

pub fn title<T: Namespaced>(object: &T) -> String {
    format!("{} {}", T::kind(&()), object.name_any())
}

/// Fails if the name is taken, so nothing is ever replaced.
pub async fn post<K: Object, T: Namespaced>(pass: &mut Pass<K>, object: &T) -> Result<()> {
    let api = api::<K, T>(pass);
    let title = title(object);
    let effect =
        async { api.create(&Default::default(), object).await.with_context(|| format!("Writing {title}")) };
    pass.act(format!("create {title}"), effect).await.map(drop)
}
