//! On files, what only a later event decides can be known beforehand: from an earlier pass over the same events.

use std::collections::{BTreeMap, VecDeque};

use bdpl_event::{Event, Stamp, Term, Time};
use foldhash::HashMap;

use super::engine::Engine;
use crate::model::{Decision, Runs};
use crate::time::{Delivery, Task};

/// What one pass over events in the order of time has learned for the next.
#[derive(Clone, Debug, Default)]
pub struct Foresight {
    runs: Runs,
    /// The results that lie before what decides them, and that another query needs in their turn.
    early: BTreeMap<Stamp, Box<Delivery>>,
    /// The greatest time that each query's clock hears of, by the query's id.
    ends: HashMap<String, Time>,
}

/// One pass, with what it was told and what it finds.
#[derive(Debug, Default)]
pub(super) struct Foreseeing {
    knows_ends: bool,
    /// The early results that have not been given to their readers.
    coming: VecDeque<Box<Delivery>>,
    /// The early results that this pass has not derived, by their ids.
    unconfirmed: HashMap<Term, Box<Delivery>>,
    early: BTreeMap<Stamp, Box<Delivery>>,
    /// Whether a result has been late for a reader.
    has_late_result: bool,
}

impl Foreseeing {
    pub fn knows_ends(&self) -> bool {
        self.knows_ends
    }

    pub fn note_late(&mut self, delivery: &Delivery) {
        let Some(author) = delivery.author else { return };
        self.has_late_result = true;
        // In the first pass, a result may be late only because its query's clock was not known to go on.
        if self.knows_ends {
            let early = Delivery { author: None, seen_by: Some(author), ..delivery.clone() };
            self.early.insert(delivery.stamp.clone(), Box::new(early));
        }
    }

    /// Whether the readers of this result have had it already.
    pub fn confirm(&mut self, event: &Event) -> bool {
        if self.unconfirmed.is_empty() {
            return false;
        }
        let Some(known) = self.unconfirmed.remove(event.id()) else { return false };
        self.has_late_result |= known.event != *event || event.own_stamp() != Some(&known.stamp);
        let stamp = event.stamp(known.place);
        self.early.insert(stamp.clone(), Box::new(Delivery { event: event.clone(), stamp, ..*known }));
        true
    }
}

pub(super) fn runs_of(decisions: impl IntoIterator<Item = Decision>) -> Runs {
    let mut runs = Runs::default();
    for Decision { row, run, .. } in decisions {
        runs.entry(row).or_default().push(run);
    }
    runs
}

impl Engine {
    /// Begins a pass over events in the order of time, with what the pass before has learned, or with the default for the
    /// first. The engine must have its queries, and no event yet.
    pub fn foresee(&mut self, Foresight { runs, early, ends }: Foresight) {
        self.runs = Some(runs);
        for (id, end) in &ends {
            if let Some(slot) = self.by_id.get(id) {
                self.clocks.of(*slot).reading.greatest = *end;
            }
        }
        self.foreseeing = Some(Box::new(Foreseeing {
            knows_ends: !ends.is_empty(),
            unconfirmed: early
                .values()
                .map(|delivery| (delivery.event.id().clone(), delivery.clone()))
                .collect(),
            coming: early.into_values().collect(),
            ..Foreseeing::default()
        }));
    }

    /// Goes on with the pass of the engine whose state this one has been restored from.
    pub fn inherit_pass(&mut self, earlier: &mut Self) {
        self.runs = earlier.runs.take();
        self.decisions = std::mem::take(&mut earlier.decisions);
        self.foreseeing = earlier.foreseeing.take();
    }

    /// Ends a pass. Gives what another must be told, unless the results of this one stand.
    pub fn foresight(&mut self) -> Option<Foresight> {
        let Foreseeing { unconfirmed, early, has_late_result, .. } = *self.foreseeing.take()?;
        let runs = runs_of(std::mem::take(&mut self.decisions));
        if !has_late_result && unconfirmed.is_empty() && self.runs.as_ref() == Some(&runs) {
            return None;
        }
        let end = |slot: usize| (self.queries[slot].plan.id.clone(), self.clocks.reading_of(slot).greatest);
        Some(Foresight { runs, early, ends: self.by_id.values().copied().map(end).collect() })
    }

    /// Gives an early result that lies before the next task, or follows from it.
    pub(super) fn next_foreseen(&mut self) -> Option<Box<Delivery>> {
        let next = self.agenda.inputs.front()?;
        self.foreseeing.as_mut()?.coming.pop_front_if(|early| match next {
            Task::Deliver(input) => {
                (early.stamp.time, early.stamp.root()) <= (input.stamp.time, input.stamp.root())
            }
            _ => true,
        })
    }
}
