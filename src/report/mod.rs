//! The figures of `kubectl gres budget` and `report`. The plugin works them out itself for whoever may read the
//! ledger. For anyone else the operator does, and leaves out the other users.

pub(crate) mod budget;
pub mod by_date;
pub mod by_period;
mod query;
mod rows;
pub mod stored;
mod usage;

pub use self::query::{Query, Question};
pub use self::rows::{Report, Row, Users, Who};
pub use self::usage::usage;
