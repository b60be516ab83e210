//! Standing queries.

mod registering;
mod showing;
mod shown;
mod trying;
mod warnings;

pub(super) use registering::ids_of;
pub use registering::{Registration, register, unregister};
pub use showing::{analyze, check, list, show, text};
pub use shown::{Analysis, Check, QuerySummary, RegisteredQuery, ShownQuery, Trace};
pub use trying::{Trial, trace, try_query};
pub(crate) use warnings::name_warnings;
