//! CSV, TSV and JSON as events and as static data, and events as CSV and JSON.
//!
//! A [`Reader`] takes these and RDF alike, so that files, request bodies and messages are all read in one way.

mod csv;
mod data;
mod field;
mod flat;
mod format;
mod growth;
mod ids;
mod json;
mod map;
mod mapping;
mod reader;
mod recognition;
mod rows;
mod solutions;
mod times;
mod write;

pub use data::{Data, read_data, stream_data};
pub use flat::column_name;
pub use format::{InputFormat, TableFormat};
pub use growth::MOST_IDS_ASKED;
pub use ids::Numbering;
pub use mapping::{Decimal, Dedupe, Mapping, MappingError, OnError, Rules};
pub use reader::Reader;
pub use solutions::{RowFormat, RowWriter};
pub use write::{OutputFormat, Writer};
