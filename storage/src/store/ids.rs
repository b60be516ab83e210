//! The index of ids. An id is one event's among streams that the publisher can see, but others may have *twins* of it.

use bdpl_event::Term;

use super::Store;
use crate::Position;
use crate::disk::Table;
use crate::error::Result;
use crate::index::{IdLines, encode_lines, joined, lines_on};
use crate::proposal::{IdKey, id_key};

impl Store {
    /// Of the events that have this id, ascending. Some may be below their floors.
    pub fn positions_of(&self, id: &Term) -> Result<Vec<Position>> {
        Ok(self.id_lines(&id_key(id))?.iter().map(|line| line.position).collect())
    }

    /// Of the last event on this stream that has this id.
    pub fn position_of(&self, id: &Term, stream: &Term) -> Result<Option<Position>> {
        for position in self.positions_of(id)?.into_iter().rev() {
            if self.stream_at(position)?.as_ref() == Some(stream) {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub(super) fn id_lines(&self, id: &IdKey) -> Result<IdLines> {
        let state = self.state();
        let unwritten = state.sealed.last().and_then(|segment| segment.unwritten.as_ref());
        let mut later = IdLines::new();
        for (lines, is_all) in
            [&state.open].into_iter().chain(unwritten).filter_map(|open| open.ids.lines(id))
        {
            later = joined(lines, &later);
            if is_all {
                return Ok(later);
            }
        }
        drop(state);
        Ok(joined(lines_on(&self.disk, id)?, &later))
    }

    /// For events that are gone.
    pub fn forget_ids<'a>(&self, events: impl Iterator<Item = (Position, &'a Term)>) -> Result<()> {
        let (_alone, mut on_disk) = (self.finish_sealing()?, Vec::new());
        let mut ids: Vec<_> = events.map(|(position, id)| (id_key(id), position)).collect();
        self.change_state(|state| ids.iter().for_each(|(id, position)| state.open.ids.remove(id, *position)));
        ids.sort_unstable();
        for gone in ids.chunk_by(|a, b| a.0 == b.0) {
            let mut lines = lines_on(&self.disk, &gone[0].0)?;
            let count = lines.len();
            lines.retain(|line| gone.iter().all(|(_, position)| *position != line.position));
            if lines.len() < count {
                on_disk.push((
                    Table::Ids,
                    gone[0].0.into(),
                    (!lines.is_empty()).then(|| encode_lines(&lines).into()),
                ));
            }
        }
        self.disk.write(on_disk)
    }
}
