//! Windows whose key groups come from another engine, as after a repair.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use super::spilled::{read_contribution, read_group};
use super::state::Share;
use super::{ReadShares, WindowHead, Windows};
use crate::model::Ranks;
use crate::results::stage::Stage;
use crate::spill::{Item, Order, SpillSet, SpillStore};
use crate::state::{SetId, Spilled, StateHandle};

fn items_in(spilled: &Spilled, id: SetId) -> impl Iterator<Item = Item> {
    let set: Option<&SpillSet> = spilled.iter().find(|(own, _)| *own == id).map(|(_, set)| set);
    set.into_iter().flat_map(|set| set.iter(Order::OldestFirst)).map(|(_, item)| item)
}

impl Windows {
    /// Puts shares and sets in whose groups were numbered under other `heads`, and count as opened after all that are here.
    pub fn graft(
        &mut self,
        stages: &[Stage],
        heads: &[Option<WindowHead>],
        (mut shares, spilled): (ReadShares, &Spilled),
        handle: &mut StateHandle<'_>,
        store: &dyn SpillStore,
    ) {
        for (stage, head) in stages.iter().zip(heads) {
            let Some(head) = head else { continue };
            let window = self.of(stage);
            window.last_number = window.last_number.max(head.last_number);
            window.interval_end = window.interval_end.or(head.interval_end);
            let mut serials: Vec<&mut u64> = Vec::new();
            for (_, share) in shares.0.iter_mut().filter(|(number, _)| *number == stage.number) {
                serials.extend(share.groups.iter_mut().map(|group| &mut group.serial));
                serials.extend(share.lines.iter_mut().map(|(_, line)| &mut line.rank.1));
            }
            let groups = || items_in(spilled, SetId::Groups(stage.number));
            let ranks =
                Ranks::of(serials.iter().map(|serial| **serial).chain(groups().map(|item| item.rank)));
            let base = window.groups.last_serial;
            window.groups.last_serial += ranks.len();
            for serial in serials {
                *serial = base + ranks.of_number(*serial);
            }
            if !spilled.is_empty() {
                let own = window.spilled_mut();
                own.groups.extend(
                    groups().map(|item| Item { rank: base + ranks.of_number(item.rank), ..item }),
                    store,
                );
                own.contributions.extend(items_in(spilled, SetId::Contributions(stage.number)), store);
            }
        }
        self.insert(stages, shares, handle);
    }
}

impl ReadShares {
    /// Reads what the windows have in these sets, as part of the shares.
    pub fn load(&mut self, stages: &[Stage], spilled: &Spilled) {
        for stage in stages.iter().filter(|stage| stage.window().is_some()).map(|stage| stage.number) {
            let mut loaded = Share::default();
            for (group, line) in items_in(spilled, SetId::Groups(stage)).map(|item| read_group(&item)) {
                loaded.lines.extend(line.map(|line| (group.key.clone(), line)));
                loaded.groups.push(group);
            }
            if !loaded.is_empty() {
                self.0.push((stage, loaded));
            }
            let mut by_key: HashMap<_, Vec<_>> = HashMap::default();
            for (key, contribution) in
                items_in(spilled, SetId::Contributions(stage)).map(|item| read_contribution(&item))
            {
                by_key.entry(key).or_default().push(contribution);
            }
            let shares = self.0.iter_mut().filter(|(number, _)| *number == stage);
            for group in shares.flat_map(|(_, share)| &mut share.groups) {
                if let Some(more) = by_key.remove(&group.key) {
                    group.contributions.extend(more);
                    group.contributions.make_contiguous().sort_by_key(|one| (one.time, one.number));
                }
            }
        }
    }
}

impl WindowHead {
    /// Gives a head that fits the shares of both.
    pub fn merged(own: Option<Self>, other: &Option<Self>) -> Option<Self> {
        let (Some(own), Some(other)) = (&own, other) else { return own.or_else(|| other.clone()) };
        Some(Self {
            last_number: own.last_number.max(other.last_number),
            interval_end: own.interval_end.or(other.interval_end),
            ..own.clone()
        })
    }
}

/// Comparing.
impl ReadShares {
    /// Hashes all that later results depend on, and none of the numbers that differ from one engine to another.
    pub fn hash_content(&self, hasher: &mut impl Hasher) {
        let mut groups = Vec::new();
        let mut lines = Vec::new();
        for (stage, share) in &self.0 {
            groups.extend(share.groups.iter().map(|group| (*stage, group)));
            lines.extend(share.lines.iter().map(|(_, line)| (*stage, line)));
            for ahead in &share.ahead {
                (&ahead.key.0, ahead.times, &ahead.arguments).hash(hasher);
            }
        }
        groups.sort_by_key(|(stage, group)| (*stage, group.serial));
        lines.sort_by_key(|(stage, line)| (*stage, line.serial()));
        for (stage, group) in groups {
            (stage, &group.key.0, group.size, group.matches, group.is_apart).hash(hasher);
            if group.contributions.is_empty() {
                (group.times, postcard::to_allocvec(&group.accumulators).ok()).hash(hasher);
            }
            for contribution in &group.contributions {
                (contribution.time, contribution.number == contribution.of_match, &contribution.arguments)
                    .hash(hasher);
            }
        }
        for (stage, line) in lines {
            (stage, &line.solution, line.times).hash(hasher);
        }
    }
}
