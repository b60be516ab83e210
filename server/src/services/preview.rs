//! Shows how a body would be read, and stores nothing.

use bdpl_bus::{Destined, Publication};
use bdpl_event::{Term, vocab};
use bdpl_tables::{Explanation, Reader, Writer};
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use super::events::check_publishing;
use super::input::{Batch, Input};
use crate::error::ServiceError;

const MOST_ROWS: usize = 10;
const LONGEST_CELL: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    /// How many events the body has.
    events: usize,
    /// The first events as flat rows, without their ids and streams. The first column is the time.
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
    explanation: Explanation,
    warnings: Vec<String>,
}

pub fn preview(caller: &Caller, input: Input<'_>, stream: Option<&Term>) -> Result<Preview, ServiceError> {
    check_publishing(caller, stream)?;
    caller.spend(1)?;
    let unnamed = vocab::stream("preview");
    let destined = stream.map_or(Destined::Usually(&unnamed), Destined::Only);
    let batch = Batch::new(caller, input, stream, None, (&Publication::arriving_now(), destined))?;
    let mut reader = Reader::read_whole(&batch.text, || batch.reader())?;
    let events = reader.take_events();
    let (mut columns, mut rows) = Writer::table(&events[..events.len().min(MOST_ROWS)]);
    columns.truncate(100);
    for row in rows.iter_mut().chain([&mut columns]).filter(|row| row.len() > 2) {
        row.truncate(100);
        row.remove(2);
        row.remove(0);
        for cell in row {
            cell.truncate(cell.floor_char_boundary(LONGEST_CELL));
        }
    }
    let warnings = reader
        .take_warnings()
        .into_iter()
        .chain(reader.take_skipped().causes)
        .chain(batch.encoding_warning.clone());
    Ok(Preview {
        events: events.len(),
        columns,
        rows,
        explanation: reader.explain(),
        warnings: warnings.map(|warning| warning.to_string()).collect(),
    })
}
