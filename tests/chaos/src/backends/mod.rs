//! The simulators, as the sweep sees them.

mod cloudstack;
mod debian;
mod proxmox;
mod swift_proxy;

use std::any::Any;

use fault_proxy::Call;
use serde_json::Value;

pub use self::cloudstack::CloudStack;
pub use self::debian::Debian;
pub use self::proxmox::Proxmox;
pub use self::swift_proxy::SwiftProxy;

pub trait Backend: Any {
    /// Where it serves plain HTTP.
    fn url(&self) -> String;

    /// The function that names a write, without any id, and gives `None` for a read.
    fn write_namer(&self) -> fn(&Call) -> Option<String>;

    /// What the operator must say of a reply that is not this backend's JSON.
    fn complaint(&self) -> &'static str;

    /// What the operator must say of a reply that is padded or never ends.
    fn size_complaint(&self) -> &'static str {
        "larger than 16 MiB"
    }

    /// Everything that it holds, by name. An item's `uid` is recognised wherever else it appears.
    fn items(&self) -> Vec<(String, Value)>;

    /// Each thing that was done and that doing twice would be a harm, such as a creation or a restart.
    fn history(&self) -> Vec<String>;
}
