//! The flags that concern every controller and webhook.

use std::time::Duration;

use crate::mode::Mode;

#[derive(Clone)]
pub(crate) struct Settings {
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub concurrency: usize,
    pub resync: Option<Duration>,
    pub mode: Mode,
}
