//! Reads the files and pipes that are named on the command line.

mod contexts;
mod data;
mod events;
mod file;
mod mapping;
mod options;
mod reader;
mod source;

pub use contexts::context_files;
pub use data::read_data;
pub use events::Events;
pub use file::{File, progress_bar};
pub use mapping::MappingOptions;
pub use options::{InputOptions, Order};
pub use reader::{Input, check_options};
pub use source::Arrived;
