//! The events that wait for their turn in a query. Those that are far off may wait on disk.

use std::collections::BTreeMap;
use std::io;

use bdpl_event::Event;
use smallvec::{SmallVec, smallvec};

use super::engine::Engine;
use crate::model::{PackedEvent, TermReader, TermWriter};
use crate::spill::{Base, Item, MOST_FILE_BYTES, MOST_FILE_ITEMS, Order, SpillSet, fail};
use crate::time::{Buffered, Due, InputOrder, MOMENT, Priority, Timer, Turn};

/// So many events come back together, and all others that have the time of the last.
const RECALLED_TOGETHER: usize = 256;

#[derive(Debug, Default)]
pub(super) struct SpilledEvents {
    /// An event falls due at its time.
    pub set: SpillSet,
    /// This timer brings the first back, just before the clock comes to it.
    armed: Option<Due>,
}

/// An event with its order, and the leaves that may match it. Its item's rank is its place.
type Packed<'a> = (PackedEvent<'a>, InputOrder, SmallVec<[u32; 4]>);

fn write(order: &InputOrder, Buffered { event, place, nodes, .. }: &Buffered) -> Item {
    let packed: Packed<'_> = (TermWriter::default().event(event, true), order.clone(), nodes.clone());
    Item {
        rank: *place,
        keys: smallvec![event.id().lasting_hash()],
        due: Some(order.stamp.time),
        base: Base::default(),
        bytes: postcard::to_allocvec(&packed).unwrap_or_else(|error| fail(error)),
    }
}

fn read(item: &Item, slot: usize) -> (InputOrder, Buffered) {
    let (event, order, nodes): Packed<'_> =
        postcard::from_bytes(&item.bytes).unwrap_or_else(|error| fail(error));
    let event =
        TermReader::default().event(event).unwrap_or_else(|| fail("an event of its state cannot be read"));
    (order, Buffered { event, place: item.rank, cause: None, is_charged: true, slot, nodes })
}

impl Engine {
    pub(super) fn buffer(&mut self, order: InputOrder, buffered: Buffered) {
        if let Some(observer) = &mut self.observer
            && buffered.cause.is_none()
        {
            let plan = &self.queries[buffered.slot].plan;
            observer.tell(plan, &buffered.event, "it waits until no earlier event is expected");
        }
        self.buffer_in_memory(order, buffered);
    }

    fn buffer_in_memory(&mut self, order: InputOrder, buffered: Buffered) {
        self.note_change(buffered.slot);
        self.counters.grown += buffered.bytes();
        let query = &mut self.queries[buffered.slot];
        query.buffered += usize::from(self.clocks.buffer((order, query.serial), buffered));
    }

    /// Takes an event out that waits in a query, and says whether it was there.
    pub(super) fn unbuffer(&mut self, slot: usize, event: &Event, order: InputOrder) -> bool {
        let mut was_on_disk = false;
        if self.queries[slot].spilled_events.is_some() {
            self.guard(slot, |engine| {
                let set = engine.spilled_events(slot);
                let same = set.find([event.id().lasting_hash()], Order::OldestFirst);
                for (address, _) in Vec::from_iter(same.filter(|(_, item)| read(item, slot).0 == order)) {
                    set.remove(address);
                    was_on_disk = true;
                }
                engine.settle_events(slot);
            });
        }
        let query = &mut self.queries[slot];
        let was_in_memory = self.clocks.unbuffer(slot, &(order, query.serial));
        query.buffered -= usize::from(was_in_memory);
        self.note_change(slot);
        was_in_memory || was_on_disk
    }

    /// Gives a query's events on disk for a change, after which they must be [settled](Engine::settle_events).
    pub(super) fn spilled_events(&mut self, slot: usize) -> &mut SpillSet {
        self.note_change(slot);
        &mut self.queries[slot].spilled_events.get_or_insert_default().set
    }

    pub(super) fn settle_events(&mut self, slot: usize) {
        let query = &mut self.queries[slot];
        let Some(SpilledEvents { set, armed }) = query.spilled_events.as_deref_mut() else { return };
        set.tidy();
        let due = set
            .first_due()
            .map(|(time, ..)| Due::new(time - MOMENT, Priority::FIRST, query.serial, u64::MAX));
        let timer = Timer { query: slot as u32, buffer: Timer::EVENTS, slot: Timer::ON_DISK };
        self.clocks.of(slot).timers.reset(armed, due, timer);
        if set.is_empty() {
            query.spilled_events = None;
        }
    }

    /// The timer of a query's events on disk has fired.
    pub(super) fn recall_events(&mut self, slot: usize) {
        let Some(SpilledEvents { set, armed }) = self.queries[slot].spilled_events.as_deref_mut() else {
            return;
        };
        *armed = None;
        let mut items: Vec<Item> = Vec::new();
        while let Some((time, _, address)) = set.first_due()
            && (items.len() < RECALLED_TOGETHER || items.last().is_some_and(|last| last.due == Some(time)))
        {
            items.push(set.get(address));
            set.remove(address);
        }
        for item in items {
            let (order, buffered) = read(&item, slot);
            self.buffer_in_memory(order, buffered);
        }
        self.settle_events(slot);
    }

    /// Moves about so many bytes of a clock's reorder buffer to disk.
    pub(super) fn spill_buffered(&mut self, clock: usize, bytes: usize) -> io::Result<()> {
        let mut by_query: BTreeMap<usize, Vec<(Turn, Buffered)>> = BTreeMap::new();
        for (turn, buffered) in self.clocks.last_buffered(clock, bytes) {
            by_query.entry(buffered.slot).or_default().push((turn.clone(), buffered.clone()));
        }
        for (slot, events) in by_query {
            self.try_spilling(slot, |engine| {
                let outcome = engine.spill_events(slot, &events);
                engine.settle_events(slot);
                outcome
            })?;
        }
        Ok(())
    }

    fn spill_events(&mut self, slot: usize, mut events: &[(Turn, Buffered)]) -> io::Result<()> {
        let store = self.budget.store();
        while !events.is_empty() {
            let mut items = Vec::new();
            let mut bytes = 0;
            for ((order, _), buffered) in events.iter().take(MOST_FILE_ITEMS) {
                bytes += items.push_mut(write(order, buffered)).bytes.len();
                if bytes > MOST_FILE_BYTES {
                    break;
                }
            }
            let written;
            (written, events) = events.split_at(items.len());
            self.spilled_events(slot).add(items, &*store)?;
            for (turn, _) in written {
                self.queries[slot].buffered -= usize::from(self.clocks.unbuffer(slot, turn));
            }
        }
        Ok(())
    }
}
