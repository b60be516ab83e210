//! CSV, JSON, workbooks and Parquet as events and as static data, and results in such formats.
//!
//! A [`Reader`] takes these and RDF alike, so that files, request bodies and messages are all read in one way.

mod binary;
mod column;
mod csv;
mod data;
mod field;
mod findings;
mod flat;
mod format;
mod growth;
mod ids;
mod json;
mod map;
mod mapping;
mod message;
mod parquet_writer;
mod rdf;
mod reader;
mod recognition;
mod rows;
mod solutions;
mod time;
mod words;
mod write;

pub use binary::Binary;
pub use data::{Data, read_data, stream_data};
pub use findings::{ColumnType, DateOrder, Explanation, Findings, Revision, Sort, TimeColumns};
pub use flat::{LIST_SUFFIX, column_name, place_in_list};
pub use format::{InputFormat, TableFormat};
pub use growth::MOST_IDS_ASKED;
pub use ids::Numbering;
pub use mapping::{Decimal, Dedupe, GivenType, Header, Mapping, MappingError, OnError, Rules};
pub use message::{MessageFacts, TypedColumn, TypedValue};
pub use reader::Reader;
pub use solutions::{RowFormat, RowWriter};
pub use write::{OutputFormat, Writer};
