//! Windows whose key groups come from another engine, as after a repair.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use super::{ReadShares, WindowHead, Windows};
use crate::results::stage::Stage;
use crate::state::StateHandle;

impl Windows {
    /// Puts shares in whose groups were numbered under other `heads`, and count as opened after all that are here.
    pub fn graft(
        &mut self,
        stages: &[Stage],
        heads: &[Option<WindowHead>],
        mut shares: ReadShares,
        handle: &mut StateHandle<'_>,
    ) {
        for (stage, head) in stages.iter().zip(heads) {
            let Some(head) = head else { continue };
            let window = self.of(stage);
            window.last_number = window.last_number.max(head.last_number);
            window.interval_end = window.interval_end.or(head.interval_end);
            let mut serials: BTreeMap<u64, Vec<&mut u64>> = BTreeMap::new();
            for (_, share) in shares.0.iter_mut().filter(|(number, _)| *number == stage.number) {
                let of_groups = share.groups.iter_mut().map(|group| &mut group.serial);
                for serial in of_groups.chain(share.lines.iter_mut().map(|(_, line)| &mut line.rank.1)) {
                    serials.entry(*serial).or_default().push(serial);
                }
            }
            for uses in serials.into_values() {
                window.groups.last_serial += 1;
                for serial in uses {
                    *serial = window.groups.last_serial;
                }
            }
        }
        self.insert(stages, shares, handle);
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
