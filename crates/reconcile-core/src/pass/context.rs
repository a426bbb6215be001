//! What all passes of one controller share.

use std::sync::Arc;
use std::time::Duration;

use kube::api::ApiResource;

use crate::kubernetes::ApiServer;
use crate::kubernetes::discovery::Discovery;
use crate::settings::Settings;
use crate::triggers::{Readers, Watches};

pub(crate) struct PassContext {
    pub server: ApiServer,
    pub settings: Settings,
    /// The reconciled kind.
    pub resource: ApiResource,
    pub options: PassOptions,
    pub readers: Arc<Readers>,
    pub watches: Arc<Watches>,
    pub discovery: Discovery,
}

/// The choices of a kind that concern its passes.
pub(crate) struct PassOptions {
    pub finalizers: Vec<&'static str>,
    pub former_finalizers: Vec<&'static str>,
    pub deadline: Duration,
    pub watches_by_namespace: bool,
    /// Kinds that are read, each with the only fields whose change wakes the reader.
    pub waking_fields: Vec<(&'static str, &'static [&'static str])>,
    pub shared_kinds: &'static [&'static str],
}
