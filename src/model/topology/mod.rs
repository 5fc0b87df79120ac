//! The cluster's network, as nested *domains*: zones of blocks of racks, for example.
//!
//! [`levels`] says which labels name the domains, and a node's [`location`] has its domain at each level. [`fill`]
//! counts how much of each domain is in use. A [`locality`] is what a gang or a reservation asks for.

pub(crate) mod fill;
pub(crate) mod levels;
pub(crate) mod locality;
pub(crate) mod location;
