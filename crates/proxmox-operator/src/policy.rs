//! kubemox's own switch, the annotation `proxmox.alperen.cloud/reconcile-mode`.

use kube::Resource;
use kube::api::ObjectMeta;
use reconcile_core::Mode;

/// kubemox reads the first; its manual gives the second.
const ANNOTATIONS: [&str; 2] =
    ["proxmox.alperen.cloud/reconcile-mode", "proxmox.alperen.cloud/reconciliation-mode"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Reconcile,
    /// Creates and starts a missing guest, and never changes or destroys one.
    EnsureExists,
    /// Only keeps status up to date.
    WatchOnly,
    DryRun,
    Disable,
}

impl Policy {
    pub fn of(object: &impl Resource) -> Result<Self, String> {
        Self::among(
            object.meta(),
            &[Self::Reconcile, Self::EnsureExists, Self::WatchOnly, Self::DryRun, Self::Disable],
        )
    }

    /// For the kinds that are not a guest, which would take `EnsureExists` for leave to change and destroy.
    pub fn mode_without_guest(object: &impl Resource) -> Result<Mode, String> {
        Self::mode_of_parent(object.meta())
    }

    /// The mode that holds the deletion of a set's member or a template's image. A parent that destroys nothing
    /// itself does not let its children do so either.
    pub fn mode_of_parent(parent: &ObjectMeta) -> Result<Mode, String> {
        Self::among(parent, &[Self::Reconcile, Self::WatchOnly, Self::DryRun, Self::Disable]).map(Self::mode)
    }

    fn among(metadata: &ObjectMeta, allowed: &[Self]) -> Result<Self, String> {
        let Some((annotation, value)) =
            ANNOTATIONS.iter().find_map(|name| Some((name, metadata.annotations.as_ref()?.get(*name)?)))
        else {
            return Ok(Self::Reconcile);
        };
        allowed.iter().copied().find(|policy| policy.name() == value).ok_or_else(|| {
            let names: Vec<_> = allowed.iter().map(|policy| policy.name()).collect();
            format!(
                "Annotation {annotation} cannot be {value:?} on this kind; set it to one of {}",
                names.join(", ")
            )
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Reconcile => "Reconcile",
            Self::EnsureExists => "EnsureExists",
            Self::WatchOnly => "WatchOnly",
            Self::DryRun => "DryRun",
            Self::Disable => "Disable",
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Self::Reconcile | Self::EnsureExists => Mode::Reconcile,
            Self::WatchOnly | Self::DryRun => Mode::DryRun,
            Self::Disable => Mode::Disable,
        }
    }

    /// Whether a missing guest is created; or would be, but for a dry run.
    pub fn creates(self) -> bool {
        self.manages() || self == Self::EnsureExists
    }

    /// Whether an existing guest is changed and, in the end, destroyed; or would be, but for a dry run.
    pub fn manages(self) -> bool {
        matches!(self, Self::Reconcile | Self::DryRun)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::ResourceExt;

    use super::*;

    #[test]
    fn a_refusal_names_the_annotation_that_was_set_and_offers_only_what_the_kind_takes() {
        for annotation in ANNOTATIONS {
            let mut object = ConfigMap::default();
            object.annotations_mut().insert(annotation.into(), "dryrun".into());
            for (refusal, offers_it) in [
                (Policy::of(&object).unwrap_err(), true),
                (Policy::mode_without_guest(&object).unwrap_err(), false),
            ] {
                assert!(refusal.contains(annotation) && refusal.contains("DryRun"), "{refusal}");
                assert_eq!(refusal.contains("EnsureExists"), offers_it, "{refusal}");
            }
        }
    }
}
