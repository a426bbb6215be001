//! The one implementation of containers, virtual machines and templates.
//!
//! A kind turns its spec into a [`Wanted`]. The [`driver`] then has the guest [observed](observe), a [`plan`] made,
//! its first action [taken](act) and the result [reported](report).
//!
//! Two things tie an object to its guest. The [`mark`] on the guest is the proof of ownership. The
//! [record](crate::task::Record) on the object says what is under way and what the spec has changed.

mod act;
mod cloud_init;
mod driver;
mod identity;
mod image;
mod locate;
mod mark;
mod object;
mod observation;
mod observe;
mod placement;
mod plan;
mod report;
mod user_data;
mod vmid;
mod wanted;

pub use self::cloud_init::{read_password, read_secret, read_user_data};
pub use self::driver::controller;
pub use self::identity::{ADOPT, Identity, Proof, RECONNECTABLE, reconnectable_vmid};
pub use self::locate::{Found, busy, find};
pub use self::mark::owner_of;
pub use self::object::{ADOPT_AS_IS, Basics, GuestObject, StatusFields};
pub use self::wanted::{
    Disk, IMAGE_FIELD, Password, Setting, Slot, Source, TEMPLATE_FIELD, Wanted, link_keys,
};
