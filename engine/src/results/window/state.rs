//! What one window holds. All that belongs to a key lies in [`GroupedSlab`]s. The rest is the [`WindowHead`], and
//! indexes that follow from the slabs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bdpl_compiler::{Change, Frame, Window};
use bdpl_event::{Span, Time};
use serde::{Deserialize, Serialize};

use super::shown::{Line, Shown};
use super::spilled::SpilledWindow;
use crate::model::Values;
use crate::results::grouping::{Arguments, Group, Groups};
use crate::results::stage::Stage;
use crate::state::{GroupedSlab, KeyGroupId, StateHandle, WindowShare};
use crate::time::{Cause, Due, MOMENT, Priority};

/// What the memory account is charged for a session's place in the order of ends, and for a solution that lies ahead.
const SESSION_BYTES: usize = 64;
const AHEAD_BYTES: usize = 256;

/// Each kind of window uses some of these fields.
#[derive(Debug, Default)]
pub(super) struct WindowState {
    pub groups: Groups,
    /// In a window of time, the contributions of all groups in the order in which they leave.
    pub expiries: VecDeque<Expiry>,
    /// The number of each session's group, by the session's end and the group's serial.
    pub sessions: BTreeMap<(Time, u64), usize>,
    /// The next end of an interval, unless nothing would happen there.
    pub interval_end: Option<Time>,
    pub ahead: GroupedSlab<Ahead>,
    pub shown: Shown,
    pub spilled: Option<Box<SpilledWindow>>,
    /// The number of the last solution that was kept.
    pub last_number: u64,
    pub armed: Option<Due>,
    /// The cause of the last match.
    pub cause: Cause,
    /// What the window has been charged to the memory account.
    pub charged: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Expiry {
    pub time: Time,
    pub number: u64,
    pub group: usize,
}

/// A solution from beyond the end of the open interval. That interval still waits for the deadlines at its end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ahead {
    pub number: u64,
    pub key: Values,
    pub times: [Time; 2],
    pub arguments: Arguments,
}

/// The small part of a window that belongs to no key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WindowHead {
    pub last_serial: u64,
    pub last_number: u64,
    pub interval_end: Option<Time>,
}

/// One key group's part of a window, as it is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Share<G = Group, L = (Values, Line), A = Ahead> {
    pub groups: Vec<G>,
    pub lines: Vec<L>,
    pub ahead: Vec<A>,
}

pub(super) type ShareRef<'a> = Share<&'a Group, &'a (Values, Line), &'a Ahead>;

impl<G, L, A> Default for Share<G, L, A> {
    fn default() -> Self {
        Self { groups: Vec::new(), lines: Vec::new(), ahead: Vec::new() }
    }
}

impl<G: Serialize, L: Serialize, A: Serialize> Share<G, L, A> {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.lines.is_empty() && self.ahead.is_empty()
    }

    pub fn encode(&self, stage: usize) -> WindowShare {
        WindowShare {
            stage,
            bytes: postcard::to_allocvec(self).expect("plain data can be written to memory"),
        }
    }
}

impl ShareRef<'_> {
    /// Makes the encoding independent of the slots that the parts happen to have.
    fn sorted(mut self) -> Self {
        self.groups.sort_unstable_by_key(|group| group.serial);
        self.lines.sort_unstable_by_key(|(_, line)| line.serial());
        self.ahead.sort_unstable_by_key(|ahead| ahead.number);
        self
    }
}

/// Gives a session's place in the order of ends.
pub(super) fn session_end(group: &Group, gap: Span) -> (Time, u64) {
    (group.times[1] + gap, group.serial)
}

#[inline]
fn earliest(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    one.into_iter().chain(other).min()
}

impl WindowState {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Brings the timer and the memory account in step with what the window holds.
    pub fn settle(&mut self, stage: &Stage, handle: &mut StateHandle<'_>) {
        if self.spilled.is_some() {
            self.tidy_spilled();
        }
        let timer = self.next_timer(stage);
        handle.set_window_timer(stage.number, &mut self.armed, timer);
        let bytes = self.groups.bytes
            + self.shown.bytes
            + SESSION_BYTES * self.sessions.len()
            + AHEAD_BYTES * self.ahead.len();
        handle.query.memory.adjust(self.charged, bytes);
        handle.counters.grown += bytes.saturating_sub(self.charged);
        self.charged = bytes;
        if bytes == 0 && timer.is_none() {
            self.groups.release();
            self.shown.release();
            self.ahead.release();
            self.expiries.shrink_to_fit();
        }
    }

    fn next_timer(&self, stage: &Stage) -> Option<(Time, Priority)> {
        let (grouping, frame) = stage.window()?;
        let on_disk = self.spilled.as_ref().and_then(|spilled| spilled.first_due);
        let (time, priority) = match frame {
            Frame::Time(Window::Sliding(length)) => {
                let priority =
                    if grouping.change == Change::All { Priority::EXPIRY } else { Priority::CHANGE };
                (earliest(self.expiries.front().map(|first| first.time), on_disk)? + length, priority)
            }
            Frame::Time(_) | Frame::Hopping { .. } if grouping.closes_late => {
                (self.interval_end?, Priority::LATE_CLOSE)
            }
            Frame::Time(_) | Frame::Hopping { .. } => (self.interval_end? - MOMENT, Priority::CLOSE),
            Frame::Session(_) => {
                (earliest(self.sessions.keys().next().map(|end| end.0), on_disk)?, Priority::CHANGE)
            }
            Frame::Last(_) | Frame::Batch(_) | Frame::Unbounded => return None,
        };
        Some((time, if grouping.keeps_solutions { Priority::EXPIRY } else { priority }))
    }

    /// Gives the time of the contribution that leaves first.
    pub fn first_contribution(&mut self) -> Option<Time> {
        let on_disk = self.spilled.as_mut().and_then(|spilled| spilled.contributions.first_due());
        earliest(self.expiries.front().map(|first| first.time), on_disk.map(|due| due.0))
    }

    /// Gives the window's timer, if the end of the input closes something that the window holds.
    pub fn open_until(&self) -> Option<Due> {
        let is_empty = self.groups.all.is_empty() && self.ahead.is_empty() && self.spilled.is_none();
        let has_sessions =
            !self.sessions.is_empty() || self.spilled.as_ref().is_some_and(|spilled| spilled.has_sessions);
        let is_open = has_sessions || (self.interval_end.is_some() && !is_empty);
        self.armed.filter(|due| is_open && due.priority() != Priority::EXPIRY)
    }

    pub fn head(&self) -> WindowHead {
        WindowHead {
            last_serial: self.groups.last_serial,
            last_number: self.last_number,
            interval_end: self.interval_end,
        }
    }

    pub fn set_head(&mut self, head: &WindowHead) {
        self.groups.last_serial = head.last_serial;
        self.last_number = head.last_number;
        self.interval_end = head.interval_end;
    }

    pub fn regroup(&mut self, stage: &Stage, changed: &mut BTreeSet<KeyGroupId>) {
        let Some((grouping, _)) = stage.window() else { return };
        self.groups.all.regroup(|group| grouping.key_group_of(&group.key), changed);
        self.shown.lines.regroup(|(key, _)| grouping.key_group_of(key), changed);
        self.ahead.regroup(|ahead| grouping.key_group_of(&ahead.key), changed);
    }

    pub fn share_of(&self, id: KeyGroupId) -> ShareRef<'_> {
        Share {
            groups: self.groups.all.items_of(id),
            lines: self.shown.lines.items_of(id),
            ahead: self.ahead.items_of(id),
        }
        .sorted()
    }

    pub fn all_shares(&self, stage: &Stage) -> Vec<(KeyGroupId, ShareRef<'_>)> {
        let Some((grouping, _)) = stage.window() else { return Vec::new() };
        let mut shares: BTreeMap<KeyGroupId, ShareRef<'_>> = BTreeMap::new();
        for (_, group) in self.groups.all.iter() {
            shares.entry(grouping.key_group_of(&group.key)).or_default().groups.push(group);
        }
        for (_, line) in self.shown.lines.iter() {
            shares.entry(grouping.key_group_of(&line.0)).or_default().lines.push(line);
        }
        for (_, ahead) in self.ahead.iter() {
            shares.entry(grouping.key_group_of(&ahead.key)).or_default().ahead.push(ahead);
        }
        shares.into_iter().map(|(id, share)| (id, share.sorted())).collect()
    }

    pub fn remove_key_groups(&mut self, stage: &Stage, ids: &[KeyGroupId], partition: &[usize]) {
        let mut numbers = Vec::from_iter(ids.iter().flat_map(|id| self.groups.all.members(*id)));
        numbers.sort_unstable();
        if !numbers.is_empty() {
            self.expiries.retain(|expiry| numbers.binary_search(&expiry.group).is_err());
        }
        for number in numbers {
            self.remove_group(stage, number);
        }
        if let Some(spilled) = &mut self.spilled {
            spilled.remove_key_groups(ids);
        }
        for id in ids {
            for slot in self.shown.lines.members(*id) {
                self.shown.take_out(stage, slot, partition);
            }
            for slot in self.ahead.members(*id) {
                self.ahead.remove(slot);
            }
        }
    }

    /// The group must have no place among the expiries. This gives its key.
    pub fn remove_group(&mut self, stage: &Stage, number: usize) -> Values {
        if let Some((_, Frame::Session(gap))) = stage.window() {
            self.sessions.remove(&session_end(&self.groups.all[number], gap));
        }
        self.groups.close(number)
    }

    /// The caller must [sort the expiries](WindowState::sort_expiries) afterwards.
    pub fn insert_share(&mut self, stage: &Stage, share: Share, partition: &[usize]) {
        let Some((_, frame)) = stage.window() else { return };
        for group in share.groups {
            let number = self.groups.insert(group);
            let group = &self.groups.all[number];
            match frame {
                Frame::Time(_) | Frame::Hopping { .. } => {
                    for contribution in &group.contributions {
                        self.expiries.push_back(Expiry {
                            time: contribution.time,
                            number: contribution.number,
                            group: number,
                        });
                    }
                }
                Frame::Session(gap) => {
                    self.sessions.insert(session_end(group, gap), number);
                }
                Frame::Last(_) | Frame::Batch(_) | Frame::Unbounded => {}
            }
        }
        for (key, line) in share.lines {
            self.shown.put_in(stage, key, line, partition);
        }
        for ahead in share.ahead {
            self.ahead.insert(ahead);
        }
    }

    pub fn sort_expiries(&mut self) {
        // The stable sort takes linear time for a few sorted runs.
        self.expiries.make_contiguous().sort();
    }
}
