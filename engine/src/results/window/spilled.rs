//! The part of a window that is on disk: groups, and apart from them the contributions to a window of time.
//!
//! A group comes back into memory when a match or an expiry has its key. A contribution is read only once, when it leaves.
//! A group goes to disk only after all its contributions have.

use std::io;

use bdpl_compiler::{Frame, Window};
use bdpl_event::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::closing::Closing;
use super::shown::Line;
use super::state::{WindowState, session_end};
use crate::model::Values;
use crate::results::grouping::{Contribution, Group, Grouping};
use crate::results::stage::Stage;
use crate::spill::{
    Address, Base, Item, MOST_FILE_BYTES, MOST_FILE_ITEMS, Order, SpillSet, SpillStore, fail,
};
use crate::state::KeyGroupId;

#[derive(Debug, Default)]
pub(super) struct SpilledWindow {
    /// A group's rank is its serial, and a session falls due at its end.
    pub groups: SpillSet,
    /// A contribution's rank is its number, and it falls due at its time.
    pub contributions: SpillSet,
    /// When the first item of either set falls due.
    pub first_due: Option<Time>,
    pub has_sessions: bool,
    pub has_changed: bool,
    pub closing: Option<Closing>,
}

impl SpilledWindow {
    pub fn remove_key_groups(&mut self, ids: &[KeyGroupId]) {
        for set in [&mut self.groups, &mut self.contributions] {
            set.remove_keys(ids.iter().filter_map(|id| id.on_disk()));
        }
        self.has_changed = true;
    }

    fn take_group(&mut self, address: Address) -> (Group, Option<Line>) {
        let group = read_group(&self.groups.get(address));
        self.groups.remove(address);
        self.has_changed = true;
        group
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap_or_else(|error| fail(error))
}

fn decode<T: DeserializeOwned>(item: &Item) -> T {
    postcard::from_bytes(&item.bytes).unwrap_or_else(|error| fail(error))
}

/// Gives a group with its line. The item's rank counts, since a group may have been given another serial on disk.
pub(super) fn read_group(item: &Item) -> (Group, Option<Line>) {
    let (mut group, mut line): (Group, Option<Line>) = decode(item);
    group.serial = item.rank;
    if let Some(line) = &mut line {
        line.rank.1 = item.rank;
    }
    (group, line)
}

/// Gives a contribution with the key of its group.
pub(super) fn read_contribution(item: &Item) -> (Values, Contribution) {
    decode(item)
}

fn hash_on_disk(key: &Values) -> u64 {
    KeyGroupId::of(key.0.iter().flatten()).number()
}

/// Whether an evaluation needs no more than the groups that have changed, or can read the others one by one.
fn may_spill_groups(grouping: &Grouping, frame: Frame) -> bool {
    let closes_intervals =
        matches!(frame, Frame::Hopping { .. } | Frame::Time(Window::Tumbling(_) | Window::Zoned(_)));
    !(grouping.gives_changes() && (grouping.is_volatile || closes_intervals))
}

impl WindowState {
    /// Gives what is on disk for a change, after which the window must be settled.
    pub fn spilled_mut(&mut self) -> &mut SpilledWindow {
        let spilled = self.spilled.get_or_insert_default();
        spilled.has_changed = true;
        spilled
    }

    pub fn tidy_spilled(&mut self) {
        let Some(spilled) = self.spilled.as_mut().filter(|spilled| spilled.has_changed) else { return };
        spilled.has_changed = false;
        spilled.groups.tidy();
        spilled.contributions.tidy();
        spilled.has_sessions = spilled.groups.first_due().is_some();
        spilled.first_due = spilled.groups.first_due().or(spilled.contributions.first_due()).map(|due| due.0);
        if spilled.groups.is_empty() && spilled.contributions.is_empty() && spilled.closing.is_none() {
            self.spilled = None;
        }
    }

    /// Brings the group with this key into memory, if it is on disk.
    #[inline(never)]
    pub fn recall(&mut self, stage: &Stage, key: &Values) {
        let Some(spilled) = &mut self.spilled else { return };
        let hash = hash_on_disk(key);
        if self.groups.find(key).is_some() || !spilled.groups.may_have(hash) {
            return;
        }
        let found =
            spilled.groups.find([hash], Order::OldestFirst).find(|(_, item)| read_group(item).0.key == *key);
        if let Some((address, _)) = found {
            let group = spilled.take_group(address);
            self.put_back(stage, group);
        }
    }

    /// Brings the sessions into memory that end no later than this time.
    pub fn recall_sessions(&mut self, stage: &Stage, until: Time) {
        while let Some(spilled) = &mut self.spilled
            && let Some((.., address)) = spilled.groups.first_due().filter(|due| due.0 <= until)
        {
            let group = spilled.take_group(address);
            self.put_back(stage, group);
        }
    }

    fn put_back(&mut self, stage: &Stage, (group, line): (Group, Option<Line>)) {
        if let Some(line) = line {
            self.shown.insert(group.key.clone(), line);
        }
        let number = self.groups.insert(group);
        if let Some((_, Frame::Session(gap))) = stage.window() {
            self.sessions.insert(session_end(&self.groups.all[number], gap), number);
        }
    }

    /// Takes out the first contribution on disk, if it lies before `start` and before all in memory.
    #[inline(never)]
    pub fn take_spilled_contribution(&mut self, start: Time) -> Option<(Values, Contribution)> {
        let spilled = self.spilled.as_mut()?;
        let (time, number, address) = spilled.contributions.first_due()?;
        let is_first = self.expiries.front().is_none_or(|first| (time, number) < (first.time, first.number));
        if time >= start || !is_first {
            return None;
        }
        let contribution = read_contribution(&spilled.contributions.get(address));
        spilled.contributions.remove(address);
        spilled.has_changed = true;
        Some(contribution)
    }

    /// Moves about so many bytes to disk. A group of more than `largest_group` bytes stays, since each of its matches might
    /// otherwise read and write it whole.
    pub fn spill(
        &mut self,
        stage: &Stage,
        bytes: usize,
        largest_group: usize,
        store: &dyn SpillStore,
    ) -> io::Result<()> {
        let Some((grouping, frame)) = stage.window() else { return Ok(()) };
        if self
            .spilled
            .as_ref()
            .and_then(|spilled| spilled.closing.as_ref())
            .is_some_and(Closing::is_reporting)
        {
            return Ok(());
        }
        let target = (self.groups.bytes + self.shown.bytes).saturating_sub(bytes);
        let of_contributions = bytes.saturating_mul(self.expiries.len()).div_ceil(self.charged.max(1));
        for _ in 0..of_contributions.div_ceil(MOST_FILE_ITEMS) {
            self.spill_contributions(grouping, of_contributions.min(MOST_FILE_ITEMS), store)?;
        }
        if !may_spill_groups(grouping, frame) {
            return Ok(());
        }
        let may_go = |group: &Group| {
            !group.is_apart
                && (group.contributions.is_empty() || matches!(frame, Frame::Last(_)))
                && group.whole_bytes() <= largest_group
        };
        let candidates = self.groups.all.iter().filter(|(_, group)| may_go(group));
        let mut by_last_use = Vec::from_iter(candidates.map(|(number, group)| (group.times[1], number)));
        by_last_use.sort_unstable();
        let mut numbers = by_last_use.into_iter().map(|(_, number)| number);
        while numbers.len() > 0 && self.groups.bytes + self.shown.bytes > target {
            self.spill_groups(stage, &mut numbers, self.groups.bytes + self.shown.bytes - target, store)?;
        }
        Ok(())
    }

    /// Writes the oldest contributions as one file.
    fn spill_contributions(
        &mut self,
        grouping: &Grouping,
        most: usize,
        store: &dyn SpillStore,
    ) -> io::Result<()> {
        let mut taken_of = foldhash::HashMap::<usize, usize>::default();
        let mut items = Vec::new();
        let mut bytes = 0;
        for expiry in self.expiries.iter().take(most) {
            let group = &self.groups.all[expiry.group];
            let taken = taken_of.entry(expiry.group).or_default();
            let contribution = &group.contributions[*taken];
            *taken += 1;
            let item = Item {
                rank: contribution.number,
                keys: grouping.key_group_of(&group.key).on_disk().into_iter().collect(),
                due: Some(contribution.time),
                base: Base::default(),
                bytes: encode(&(&group.key, contribution)),
            };
            bytes += item.bytes.len();
            items.push(item);
            if bytes > MOST_FILE_BYTES {
                break;
            }
        }
        let count = items.len();
        self.spilled_mut().contributions.add(items, store)?;
        for expiry in self.expiries.drain(..count) {
            self.groups.take_first(expiry.group);
        }
        Ok(())
    }

    /// Writes the next of these groups as one file, until they have freed `wanted` bytes.
    fn spill_groups(
        &mut self,
        stage: &Stage,
        numbers: &mut dyn Iterator<Item = usize>,
        wanted: usize,
        store: &dyn SpillStore,
    ) -> io::Result<()> {
        let Some((grouping, frame)) = stage.window() else { return Ok(()) };
        // LIMIT and DISTINCT compare each line with the others.
        let takes_lines = !stage.is_sliced() && !stage.is_distinct;
        let mut gone = Vec::new();
        let mut items = Vec::new();
        let mut freed = 0;
        for number in numbers.take(MOST_FILE_ITEMS) {
            let group = &self.groups.all[number];
            let line = self.shown.line_of(&group.key).filter(|_| takes_lines);
            let mut keys = SmallVec::from_slice(&[hash_on_disk(&group.key)]);
            keys.extend(grouping.key_group_of(&group.key).on_disk().filter(|id| *id != keys[0]));
            let due = if let Frame::Session(gap) = frame { Some(session_end(group, gap).0) } else { None };
            items.push(Item {
                rank: group.serial,
                keys,
                due,
                base: Base::default(),
                bytes: encode(&(group, line)),
            });
            gone.push(number);
            freed += group.whole_bytes().max(1);
            if freed >= wanted.min(4 * MOST_FILE_BYTES) {
                break;
            }
        }
        self.spilled_mut().groups.add(items, store)?;
        for number in gone {
            let key = self.remove_group(stage, number);
            if takes_lines {
                self.shown.remove(&key);
            }
        }
        Ok(())
    }
}
