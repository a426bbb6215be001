//! What a pass answers.

use std::fmt;
use std::time::Duration;

/// What happened in a pass, sorted by what should happen next.
///
/// | Outcome | Conditions | Event | Next pass, unless something changes first |
/// |---|---|---|---|
/// | [`ready`](Self::ready) | `Ready` | Normal | at the resync |
/// | [`waiting`](Self::waiting) | `Reconciling` | Normal | at the resync |
/// | [`stalled`](Self::stalled) | `Stalled` | Warning | at the resync |
/// | [`failed`](Self::failed) | `Reconciling` | Warning | after a growing pause |
///
/// A reason is one CamelCase word that tools may rely on. A message names the cause and the cure. The event
/// is sent when the outcome changes, not on every pass.
///
/// An outcome is also an error, so that `?` can end a pass with one from any depth.
#[derive(Clone, Debug, Eq, PartialEq)]
#[must_use]
pub struct Outcome {
    pub(crate) state: State,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    pub(crate) recheck: Option<Duration>,
    pub(crate) ready_grace: Option<Duration>,
    pub(crate) holds_in_dry_run: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum State {
    Ready,
    Waiting,
    Stalled,
    Failed,
    /// The mode forbids looking, so readiness is unknown.
    Suspended,
    Ignored,
}

impl Outcome {
    /// The world is as the object asks. From a clean-up: all is cleaned up.
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Ready, reason, message)
    }

    /// Something is under way, or is expected to appear.
    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Waiting, reason, message)
    }

    /// Nothing will improve until someone acts.
    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Stalled, reason, message)
    }

    /// Something went wrong that may work on another try.
    pub fn failed(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Failed, reason, message)
    }

    /// A switch of the kind's own, such as Cluster API's pause, forbids looking, so readiness is unknown.
    pub fn paused(message: impl Into<String>) -> Self {
        Self::new(State::Suspended, "Paused", message)
    }

    /// The object is none of this operator's business, so nothing is reported.
    pub fn ignored() -> Self {
        Self::new(State::Ignored, "Ignored", "")
    }

    /// Takes all that is wrong with a spec, so that one edit can correct it. Each problem names its field.
    ///
    /// # Errors
    ///
    /// There is a problem: [`stalled`](Self::stalled), with the reason `InvalidSpec`.
    pub fn check_spec(problems: impl IntoIterator<Item = impl Into<String>>) -> Result<(), Self> {
        let problems: Vec<String> = problems.into_iter().map(Into::into).collect();
        if problems.is_empty() { Ok(()) } else { Err(Self::stalled("InvalidSpec", problems.join(". "))) }
    }

    /// Runs the next pass after `delay`, in place of the resync. For a failure it is the shortest pause.
    pub fn recheck_after(self, delay: Duration) -> Self {
        Self { recheck: Some(delay), ..self }
    }

    /// For a failure that says nothing about the thing itself, such as an unanswered look at a running machine.
    ///
    /// An object that was ready keeps its conditions until its passes have failed for `grace`, or its spec changes.
    /// The failure is still an event, and is retried like any other.
    pub fn keep_ready_for(self, grace: Duration) -> Self {
        Self { ready_grace: Some(grace), ..self }
    }

    /// For a thing that works already, and that another controller may replace if it is reported as not ready.
    ///
    /// A dry run that leaves something out is otherwise reported as waiting. With this, the object stays ready, and only
    /// the condition `DryRun` and the event list what was left out.
    pub fn even_in_dry_run(self) -> Self {
        Self { holds_in_dry_run: true, ..self }
    }

    /// Whether this is a [`ready`](Self::ready) outcome.
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    /// The reason that this outcome was made with.
    pub fn reason(&self) -> &'static str {
        self.reason
    }

    pub(crate) fn new(state: State, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            state,
            reason,
            message: message.into(),
            recheck: None,
            ready_grace: None,
            holds_in_dry_run: false,
        }
    }

    pub(crate) fn from_error(error: &anyhow::Error) -> Self {
        let message = describe(error);
        match error.downcast_ref::<Self>() {
            Some(outcome) => Self { message, ..outcome.clone() },
            None => Self::failed("ReconcileError", message),
        }
    }
}

/// Shows the message.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Outcome {}

/// An error and its causes on one line, without the repeats and debug output of library errors.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let text = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ => cause.to_string(),
        };
        if !line.contains(&text) {
            line = if line.is_empty() { text } else { format!("{line}: {text}") };
        }
        if matches!(cause.downcast_ref(), Some(kube::Error::Api(_))) {
            break;
        }
    }
    line
}

/// Cuts `text` to at most `limit` bytes, marking the cut.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit - 3)])
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn an_outcome_survives_as_an_error_with_context() {
        let error = anyhow::Error::from(Outcome::stalled("Bad", "no port")).context("Service web");
        assert_eq!(Outcome::from_error(&error), Outcome::stalled("Bad", "Service web: no port"));
    }

    #[test]
    fn a_spec_is_refused_with_all_of_its_problems() {
        assert_eq!(Outcome::check_spec(None::<&str>), Ok(()));
        let expected = Outcome::stalled("InvalidSpec", "spec.a is empty. spec.b is too long");
        assert_eq!(Outcome::check_spec(["spec.a is empty", "spec.b is too long"]), Err(expected));
    }

    #[test]
    fn an_api_error_shows_only_the_servers_message() {
        let refusal = kube::Error::Api(Status::failure("secrets is forbidden", "Forbidden").boxed());
        let error = anyhow::Error::from(refusal).context("Reading Secret a");
        let expected = Outcome::failed("ReconcileError", "Reading Secret a: secrets is forbidden");
        assert_eq!(Outcome::from_error(&error), expected);
    }

    proptest::proptest! {
        #[test]
        fn shortening_keeps_to_the_limit(text in ".{0,40}", limit in 3usize..60) {
            let short = shorten(&text, limit);
            assert!(short.len() <= limit);
            assert!(short == text || text.starts_with(short.strip_suffix("...").unwrap()));
        }
    }
}
