//! References from one object to another.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use reconcile_core::Outcome;

/// The name in the reference at `field`. The operator can read every namespace, which its users may not, and no
/// CRD rule can see an object's own namespace.
pub fn local_name(from: &impl Resource, field: &str, reference: &ObjectReference) -> Result<String, Outcome> {
    let invalid = |problem: &str| Err(Outcome::stalled("InvalidSpec", format!("{field}.{problem}")));
    let namespace = reference.namespace.as_ref().filter(|namespace| !namespace.is_empty());
    match reference.name.as_deref() {
        _ if namespace.is_some() && namespace != from.meta().namespace.as_ref() => {
            invalid("namespace must be this object's own; remove it")
        }
        None | Some("") => invalid("name is required"),
        Some(name) => Ok(name.to_owned()),
    }
}

/// Points a status field at `target`. The reference holds a resource version, so renewing it would cost a write
/// for each change to the target.
pub fn point(reference: &mut Option<ObjectReference>, target: &impl Resource<DynamicType = ()>) {
    if reference.as_ref().is_none_or(|known| known.uid != target.uid()) {
        let resource_version = target.resource_version();
        *reference = Some(ObjectReference { resource_version, ..target.object_ref(&()) });
    }
}

/// Whether something other than `owner` controls `object`. No controller at all is what a restored backup has.
pub fn belongs_to_another(object: &impl Resource, owner: &impl Resource) -> bool {
    controller_uid(object).is_some() && !is_controlled_by(object, owner)
}

pub fn is_controlled_by(object: &impl Resource, owner: &impl Resource) -> bool {
    controller_uid(object).is_some_and(|uid| Some(uid) == owner.meta().uid.as_ref())
}

fn controller_uid(object: &impl Resource) -> Option<&String> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| &owner.uid)
}
