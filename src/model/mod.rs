//! Small records, parsed once from API objects, and the [`cluster::Cluster`] that contains them all.
//!
//! The records are [`node`], [`pod`], [`policy`], [`reservation`] and [`tiered`]. A [`node_info::NodeInfo`]
//! joins a node with its pods and with the holds of reservations. [`gpu`] says what counts as a GPU, and
//! [`catalog`] what every other TRES name means. [`dra`] reads the GPUs that no device plugin serves. [`teams`] has
//! the GpuQuotas, and [`topology`] the racks and other domains.

pub(crate) mod catalog;
pub mod cluster;
pub(crate) mod dra;
pub(crate) mod gangs;
pub mod gpu;
pub mod gres;
pub mod labels;
pub(crate) mod node;
pub mod node_info;
pub mod now;
pub mod pod;
pub mod policy;
pub mod reservation;
pub mod resource_list;
pub mod settings;
pub mod teams;
pub mod tiered;
pub(crate) mod topology;
pub(crate) mod tres_list;
