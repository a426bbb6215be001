//! The switch that every kind has.

pub(crate) const ANNOTATION: &str = "reconcile-core/mode";

/// How much an operator may do about an object, from least to most strict.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
#[non_exhaustive]
pub enum Mode {
    /// Make changes.
    Reconcile,
    /// Change nothing but the object's status and events, which list what would be done.
    DryRun,
    /// Do nothing.
    Disable,
}

impl Mode {
    /// The mode that the annotation's value selects, or `default` without one.
    pub(crate) fn select(annotation: Option<&str>, default: Self) -> Result<Self, String> {
        annotation.map_or(Ok(default), |value| {
            clap::ValueEnum::from_str(value, false).map_err(|_| {
                format!("Annotation {ANNOTATION} is {value:?}; set it to Reconcile, DryRun or Disable")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_overrides_the_default() {
        assert_eq!(Mode::select(None, Mode::DryRun), Ok(Mode::DryRun));
        assert_eq!(Mode::select(Some("Reconcile"), Mode::DryRun), Ok(Mode::Reconcile));
        assert_eq!(Mode::select(Some("Disable"), Mode::Reconcile), Ok(Mode::Disable));
    }

    #[test]
    fn a_near_miss_is_not_guessed_at() {
        for value in ["", "dryrun", "DryRun ", "Disabled"] {
            assert!(Mode::select(Some(value), Mode::Reconcile).unwrap_err().contains(ANNOTATION));
        }
    }
}
