//! All that stands on one store, which the services and the coordinator share. It does not know who calls.

mod binder;
pub mod descriptions;
mod filters;
mod locks;
mod publishers;
mod remote_contexts;
mod reports;
mod state;

#[cfg(test)]
pub use filters::EngineFilters;
pub use reports::reports;
pub use state::{Context, Started};
