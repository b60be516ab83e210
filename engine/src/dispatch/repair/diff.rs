//! Compares the results that a replay derives with those that were published, and publishes the difference.

use std::collections::BTreeSet;
use std::sync::Arc;

use bdpl_event::{Event, Span, Time, split_revision};
use foldhash::{HashMap, HashSet};

use super::archive::{Archive, Correction, Published};
use crate::dispatch::Provenance;
use crate::model::Values;
use crate::results::ThrottleKey;
use crate::time::Cut;

/// The differences are published once there are so many, which bounds their memory.
const MOST_HELD: usize = 20_000;

/// What may be corrected.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    /// The results that were made from this time on.
    pub from: Time,
    /// But none that was made after this time.
    pub until: Time,
    /// No result is added that was decided up to here.
    pub floor: Option<Cut>,
    /// No result is retracted that was made up to here.
    pub kept_until: Option<Time>,
    /// If this is given, only the results of the query with this rank are retracted.
    pub author: Option<u64>,
    pub keys: Option<Vec<u64>>,
    pub throttle: Option<Span>,
    /// How many results may be retracted, and the time after which they may be whatever their number.
    pub allowance: Option<(u64, Time)>,
    /// Whether the results that are added get `:late true`.
    pub is_late: bool,
    pub round: u8,
}

#[derive(Clone)]
struct Derived {
    number: u64,
    event: Event,
    provenance: Box<Provenance>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub retracted: u64,
    pub added: u64,
    /// When the latest of the retracted results was made.
    pub retracted_until: Option<Time>,
    /// Whether the past has been left as it is, since too much of it would have changed.
    pub is_over_allowance: bool,
    /// The last result that stands for each of THROTTLE's keys.
    pub throttled: HashMap<Values, Arc<ThrottleKey>>,
}

pub(super) struct Diff {
    pub scope: Scope,
    pub tally: Tally,
    /// What has been derived and not published, and the reverse, by their ids without revisions.
    missing: HashMap<String, Derived>,
    extra: HashMap<String, Published>,
    /// The results that were published with another content than they have now.
    changed: Vec<Published>,
    count: u64,
    /// The times of the results that stand, for each of THROTTLE's keys.
    standing: HashMap<Values, BTreeSet<Time>>,
    /// The time at which the round ends, and what has been derived at that very time. The query may come to the events of
    /// that time only after the round, and publish their results then.
    edge: Time,
    at_edge: Vec<Derived>,
    last_edge: Time,
}

impl Scope {
    /// THROTTLE must know what stands just before the results that may be corrected.
    pub fn compared_from(&self) -> Time {
        self.from - self.throttle.unwrap_or_default()
    }

    /// Whether the results of this time stand as they are.
    pub fn leaves_out(&self, time: Time) -> bool {
        time < self.from || self.floor.is_some_and(|floor| time < floor.time)
    }

    pub fn has_key(&self, key: Option<u64>) -> bool {
        self.keys.as_ref().is_none_or(|keys| key.is_some_and(|key| keys.binary_search(&key).is_ok()))
    }

    fn may_retract(&self, result: &Published) -> bool {
        let author = || result.event.own_stamp()?.hops().last().map(|hop| hop.query);
        (self.from..=self.until).contains(&result.made)
            && Some(result.made) > self.kept_until
            && (self.author.is_none() || author() == self.author)
    }

    fn may_add(&self, provenance: &Provenance) -> bool {
        (self.from..=self.until).contains(&provenance.made) && Some(provenance.decided) > self.floor
    }
}

fn base_of(event: &Event) -> &str {
    split_revision(event.id().text()).0
}

/// Whether a published result is the derived one, but for its revision and `:late`.
fn is_same(published: &Event, derived: &Event) -> bool {
    let derived = derived.revised(split_revision(published.id().text()).1, published.is_late());
    // A historic part gives its solutions in the order in which the events are stored.
    derived == *published || HashSet::from_iter(derived.triples()) == HashSet::from_iter(published.triples())
}

impl Diff {
    pub fn new(scope: Scope, tally: Tally) -> Self {
        Self {
            scope,
            tally,
            missing: HashMap::default(),
            extra: HashMap::default(),
            changed: Vec::new(),
            count: 0,
            standing: HashMap::default(),
            edge: Time::NEVER,
            last_edge: Time::NEVER,
            at_edge: Vec::new(),
        }
    }

    /// Begins a round that ends at this time. What the last round derived at its end is compared once more.
    pub fn begin_round(&mut self, edge: Time) {
        self.last_edge = std::mem::replace(&mut self.edge, edge);
        for Derived { event, provenance, .. } in std::mem::take(&mut self.at_edge) {
            self.take_derived(event, provenance);
        }
    }

    pub fn take_published(&mut self, published: Published) {
        if published.made < self.scope.compared_from() {
            return;
        }
        match self.missing.remove(base_of(&published.event)) {
            Some(derived) => self.compare(published, derived),
            None => drop(self.extra.insert(base_of(&published.event).to_owned(), published)),
        }
    }

    pub fn take_derived(&mut self, event: Event, provenance: Box<Provenance>) {
        if provenance.made < self.scope.compared_from() || !self.scope.has_key(provenance.key) {
            return;
        }
        self.count += 1;
        let derived = Derived { number: self.count, event, provenance };
        if derived.provenance.made >= self.edge {
            self.at_edge.push(derived.clone());
        }
        match self.extra.remove(derived.event.id().text()) {
            Some(published) => self.compare(published, derived),
            None => drop(self.missing.insert(derived.event.id().text().to_owned(), derived)),
        }
    }

    fn compare(&mut self, published: Published, derived: Derived) {
        if is_same(&published.event, &derived.event) || !self.scope.may_retract(&published) {
            self.note_standing(&derived.provenance);
        } else {
            // It may have stood in the last round, and must not throttle itself.
            if let Some(key) = &derived.provenance.throttle
                && derived.provenance.made <= self.last_edge
                && let Some(times) = self.standing.get_mut(&key.values)
            {
                times.remove(&key.time);
            }
            self.changed.push(published);
            self.missing.insert(derived.event.id().text().to_owned(), derived);
        }
    }

    fn note_standing(&mut self, provenance: &Provenance) {
        let Some(key) = &provenance.throttle else { return };
        self.standing.entry(key.values.clone()).or_default().insert(key.time);
        let last = self.tally.throttled.entry(key.values.clone()).or_insert_with(|| key.clone());
        if key.time > last.time {
            *last = key.clone();
        }
    }

    /// Says whether a result lies too near to one that stands. `before` is the result that was last let through.
    fn is_throttled(&self, provenance: &Provenance, before: Option<&Arc<ThrottleKey>>) -> bool {
        let (Some(key), Some(span)) = (&provenance.throttle, self.scope.throttle) else { return false };
        let near = |times: &BTreeSet<Time>| {
            times.range(Time(key.time.0 - span.0 + 1)..).next().is_some_and(|time| *time < key.time + span)
        };
        !before.is_some_and(|before| Arc::ptr_eq(before, key))
            && self.standing.get(&key.values).is_some_and(near)
    }

    /// All that was made before `time` has been compared.
    pub fn reach<'a, A: Archive<'a>>(&mut self, time: Time, archive: &mut A) -> Result<(), A::Error> {
        let held = self.extra.len() + self.changed.len();
        let is_much = self.scope.allowance.is_some_and(|(most, _)| self.tally.retracted + held as u64 > most);
        // Each look goes over all that is held, so it is taken once for many results.
        if (is_much || held + self.missing.len() > MOST_HELD) && self.count.is_multiple_of(512) {
            self.check_allowance(time);
            if self.extra.len() + self.changed.len() + self.missing.len() > MOST_HELD {
                self.flush(time, archive)?;
            }
        }
        Ok(())
    }

    fn check_allowance(&mut self, before: Time) {
        let Some((most, present)) = self.scope.allowance else { return };
        let is_counted = |result: &&Published| {
            result.made < before && result.made <= present && self.scope.may_retract(result)
        };
        if self.tally.retracted + self.extra.values().chain(&self.changed).filter(is_counted).count() as u64
            > most
        {
            self.leave_past();
        }
    }

    pub fn leave_past(&mut self) {
        let Some((_, present)) = self.scope.allowance.take() else { return };
        self.tally.is_over_allowance = true;
        self.scope.from = self.scope.from.max(Time(present.0 + 1));
        let from = self.scope.compared_from();
        self.extra.retain(|_, result| result.made >= from);
        self.changed.retain(|result| result.made >= from);
        self.missing.retain(|_, result| result.provenance.made >= from);
    }

    /// Publishes the differences among what was made before this time.
    pub fn flush<'a, A: Archive<'a>>(&mut self, before: Time, archive: &mut A) -> Result<(), A::Error> {
        self.check_allowance(before);
        let extra = self.extra.extract_if(|_, result| result.made < before).map(|(_, result)| result);
        let mut wrong =
            Vec::from_iter(extra.chain(self.changed.extract_if(.., |result| result.made < before)));
        wrong.retain(|result| self.scope.may_retract(result));
        wrong.sort_by(|a, b| (a.made, a.event.own_stamp()).cmp(&(b.made, b.event.own_stamp())));
        self.tally.retracted_until = self.tally.retracted_until.max(wrong.last().map(|result| result.made));
        self.publish(wrong.into_iter().map(|result| (result.event.retraction(), None)).collect(), archive)?;

        let missing = self.missing.extract_if(|_, result| result.provenance.made < before);
        let mut missing = Vec::from_iter(missing.map(|(_, result)| result));
        missing.sort_by_key(|result| result.number);
        let mut corrections = Vec::new();
        let mut last_through = None;
        for Derived { event, provenance, .. } in missing {
            if !self.scope.may_add(&provenance) || self.is_throttled(&provenance, last_through.as_ref()) {
                continue;
            }
            last_through.clone_from(&provenance.throttle);
            self.note_standing(&provenance);
            let revisions = archive.revisions(&event)?;
            match revisions.standing {
                Some(standing) if is_same(&standing, &event) => continue,
                Some(standing) => corrections.push((standing.retraction(), None)),
                None => {}
            }
            corrections.push((event.revised(revisions.next, self.scope.is_late), Some(provenance)));
        }
        if before < Time::FOREVER {
            let oldest =
                before - self.scope.throttle.unwrap_or_default() - self.scope.throttle.unwrap_or_default();
            self.standing.retain(|_, times| {
                *times = times.split_off(&oldest);
                !times.is_empty()
            });
        }
        self.publish(corrections, archive)
    }

    fn publish<'a, A: Archive<'a>>(
        &mut self,
        events: Vec<(Event, Option<Box<Provenance>>)>,
        archive: &mut A,
    ) -> Result<(), A::Error> {
        if events.is_empty() {
            return Ok(());
        }
        let added = events.iter().filter(|(_, provenance)| provenance.is_some()).count();
        self.tally.added += added as u64;
        self.tally.retracted += (events.len() - added) as u64;
        let round = self.scope.round;
        archive.publish(
            events.into_iter().map(|(event, provenance)| Correction { event, provenance, round }).collect(),
        )
    }
}
