//! What the manual shows works: its quick start, its manifests and its links.
//!
//! These tests tell code blocks apart by their language. `yaml` is whole manifests, `yaml fragment` is any
//! other YAML, `sh` is commands, and `text` is the output of the commands before it.

mod links;
mod manifests;
mod page;
mod quick_start;
mod stand_ins;
