//! The one thread that writes. It takes all the proposals that wait, decides on each in turn, and syncs once.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::Scope;
use std::time::Duration;

use bdpl_event::{Term, Time, vocab};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::state::{Changes, State};
use super::{Store, lock};
use crate::error::{Result, StoreError};
use crate::index::IdLine;
use crate::proposal::{IdKey, Identity, Part};
use crate::{Content, Entry, Logged, Position, Proposal, Receipt, Tally};

type Done = Box<dyn FnOnce(Result<Receipt>) + Send>;

pub(super) struct Job {
    proposal: Proposal,
    done: Option<Done>,
}

impl Job {
    pub fn new(proposal: Proposal, done: impl FnOnce(Result<Receipt>) + Send + 'static) -> Self {
        Self { proposal, done: Some(Box::new(done)) }
    }

    fn answer(&mut self, outcome: Result<Receipt>) {
        if let Some(done) = self.done.take() {
            done(outcome);
        }
    }

    fn bytes(&self) -> usize {
        self.proposal.parts.iter().map(|part| part.pack.len()).sum()
    }

    /// A floor is worked out from all before it, and changes which ids are known for all after it.
    fn must_be_alone(&self) -> bool {
        self.proposal.parts.iter().any(|part| matches!(part.content, Content::Floor { .. }))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.answer(Err(StoreError::Closed));
    }
}

const GROUP_BYTES: usize = 8 << 20;

/// Until it is sent `None`.
pub(super) fn run(store: &Store, jobs: &Receiver<Option<Job>>) {
    std::thread::scope(|scope| take_jobs(store, jobs, scope));
}

fn take_jobs<'scope>(store: &'scope Store, jobs: &Receiver<Option<Job>>, scope: &'scope Scope<'scope, '_>) {
    let mut held = None;
    loop {
        let first = match held.take().map_or_else(|| jobs.recv_timeout(Duration::from_secs(1)), Ok) {
            Ok(Some(job)) => job,
            Err(RecvTimeoutError::Timeout) => {
                let _ = heal(store);
                continue;
            }
            _ => return,
        };
        let (mut bytes, mut group) = (first.bytes(), vec![first]);
        while bytes < GROUP_BYTES && !group[0].must_be_alone() {
            match jobs.try_recv() {
                Ok(Some(job)) if !job.must_be_alone() => {
                    bytes += job.bytes();
                    group.push(job);
                }
                other => {
                    held = other.ok();
                    break;
                }
            }
        }
        let outcomes = heal(store).and_then(|()| write(store, &mut group));
        for (number, job) in group.iter_mut().enumerate() {
            job.answer(outcomes.as_ref().map_err(Clone::clone).and_then(|outcomes| outcomes[number].clone()));
        }
        if outcomes.is_ok() {
            let _ = store.seal_if_full(scope).inspect_err(|error| store.fail(error));
        }
    }
}

/// After a failed write, opens the database anew once there is room.
fn heal(store: &Store) -> Result<()> {
    if lock(&store.failure).is_none() {
        return Ok(());
    }
    store.check_space(true, 0)?;
    let _alone = lock(&store.sealing);
    store.disk.reopen(false)?;
    let state = State::recover(&store.disk, &*store.log, store.options.segment_positions)?;
    store.change_state(|old| *old = state);
    *lock(&store.failure) = None;
    store.wake();
    tracing::info!("the log takes writes again");
    Ok(())
}

fn write(store: &Store, jobs: &mut [Job]) -> Result<Vec<Result<Receipt>>> {
    let (end, last_arrival) = (store.end(), store.state().last_arrival);
    let mut group = Group {
        store,
        end,
        arrival: crate::now().max(last_arrival),
        parts: Vec::new(),
        ids: HashMap::default(),
        streams: HashSet::default(),
        bytes: 0,
    };
    let outcomes =
        jobs.iter_mut().map(|job| group.decide(job.bytes(), std::mem::take(&mut job.proposal))).collect();
    if !group.parts.is_empty() {
        group.commit().inspect_err(|error| store.fail(error))?;
    }
    Ok(outcomes)
}

/// What has been accepted for one sync.
struct Group<'a> {
    store: &'a Store,
    end: Position,
    arrival: Time,
    /// Each with its first position.
    parts: Vec<(Position, Part)>,
    /// Each with its stream.
    ids: HashMap<IdKey, SmallVec<[(IdLine, Term); 1]>>,
    /// Those that are new.
    streams: HashSet<Term>,
    bytes: usize,
}

/// What the log has with an event's id.
enum Namesake {
    None,
    Same(Position),
    Other,
}

impl Group<'_> {
    fn decide(&mut self, bytes: usize, mut proposal: Proposal) -> Result<Receipt> {
        self.store.check_space(proposal.is_new_data, self.bytes + bytes)?;
        let parts = std::mem::take(&mut proposal.parts);
        let before = (self.end, self.parts.len(), self.streams.clone());
        let mut receipt = Receipt::default();
        if let Err(error) = parts.into_iter().try_for_each(|part| self.add(part, &proposal, &mut receipt)) {
            self.parts.truncate(before.1);
            self.ids.values_mut().for_each(|lines| lines.retain(|(line, _)| line.position <= before.0));
            (self.end, _, self.streams) = before;
            return Err(error);
        }
        self.bytes += bytes;
        if self.end > before.0 || receipt.duplicates == 0 {
            receipt.position = self.end;
        }
        Ok(receipt)
    }

    fn add(&mut self, mut part: Part, proposal: &Proposal, receipt: &mut Receipt) -> Result<()> {
        let options = &self.store.options;
        match &mut part.content {
            Content::Events(events) => {
                self.store.state().open.ids.prefetch(part.identities.iter().map(|identity| &identity.id));
                let (mut is_new, mut count, mut has_twins) = (Vec::with_capacity(events.len()), 0, false);
                for (logged, identity) in events.iter_mut().zip(&part.identities) {
                    let namesake = self.namesake(logged, identity, proposal)?;
                    is_new.push(!matches!(namesake, Namesake::Same(_)));
                    if let Namesake::Same(position) = namesake {
                        (receipt.duplicates, receipt.position) =
                            (receipt.duplicates + 1, receipt.position.max(position));
                        continue;
                    }
                    logged.is_twin = matches!(namesake, Namesake::Other);
                    (count, has_twins) = (count + 1, has_twins || logged.is_twin);
                    let line = IdLine {
                        position: self.end + count,
                        digest: identity.digest,
                        time: logged.event.time().0 as u64,
                    };
                    self.ids.entry(identity.id).or_default().push((line, logged.event.stream().clone()));
                }
                let new: Vec<&Logged> = events
                    .iter()
                    .zip(is_new)
                    .filter_map(|(logged, is_new)| is_new.then_some(logged))
                    .collect();
                if proposal.is_new_data {
                    self.check_streams(&new)?;
                }
                receipt.accepted += count;
                match new.len() {
                    0 => return Ok(()),
                    count if count < events.len() || has_twins => {
                        part = Part::new(Content::Events(new.into_iter().cloned().collect()), None)
                    }
                    _ => {}
                }
            }
            Content::Graphs(change)
                if !change.added.is_empty()
                    && self.store.state().statics.bytes() + crate::statics::footprint(change)
                        > options.static_bytes =>
            {
                return Err(StoreError::TooMuchStaticData(options.static_bytes));
            }
            Content::Floor { stream, below, kept } => {
                let (now, dropped) = (self.store.stream(stream), *kept);
                *below = (now.last + 1).min(*below);
                *kept = Tally {
                    events: now.kept.events.saturating_sub(dropped.events),
                    bytes: now.kept.bytes.saturating_sub(dropped.bytes),
                };
            }
            _ => {}
        }
        let first = self.end + 1;
        self.end += part.content.positions();
        self.parts.push((first, part));
        Ok(())
    }

    /// A result is logged even if something else has its id.
    fn namesake(&self, logged: &Logged, identity: &Identity, proposal: &Proposal) -> Result<Namesake> {
        let (own, mut found, mut is_conflict) = (logged.event.stream(), Namesake::None, false);
        let stored = self.store.id_lines(&identity.id)?.into_iter().map(|line| (line, None));
        let in_group = self
            .ids
            .get(&identity.id)
            .into_iter()
            .flatten()
            .map(|(line, stream)| (*line, Some(stream.clone())));
        for (line, stream) in stored.chain(in_group) {
            let is_same =
                line.digest == identity.digest && identity.time.is_none_or(|time| time == line.time);
            let stream = match stream {
                None if is_same => Some(own.clone()),
                None => self.store.stream_at(line.position)?,
                known => known,
            };
            let is_kept = |stream: &Term| {
                self.store.state().streams.get(stream).is_none_or(|stream| line.position >= stream.floor())
            };
            let Some(stream) = stream.filter(is_kept) else { continue };
            if is_same {
                return Ok(Namesake::Same(line.position));
            }
            is_conflict |=
                stream == *own || proposal.shares_ids.as_ref().is_none_or(|test| test(own, &stream));
            found = Namesake::Other;
        }
        if is_conflict && proposal.is_new_data {
            Err(StoreError::Conflict(logged.event.id().clone()))
        } else {
            Ok(found)
        }
    }

    fn check_streams(&mut self, events: &[&Logged]) -> Result<()> {
        let (state, most) = (self.store.state(), self.store.options.streams);
        let is_used = |stream: &Term| state.streams.get(stream).is_some_and(|known| known.kept.events > 0);
        let count = self.streams.len();
        self.streams.extend(
            events.iter().map(|logged| logged.event.stream()).filter(|stream| !is_used(stream)).cloned(),
        );
        let in_use =
            || state.streams.keys().filter(|stream| is_used(stream) && **stream != *vocab::AUDIT).count();
        if self.streams.len() > count && in_use() + self.streams.len() > most {
            Err(StoreError::TooManyStreams(most))
        } else {
            Ok(())
        }
    }

    fn commit(self) -> Result<()> {
        let Self { store, arrival, parts, .. } = self;
        let (mut records, mut entries) = (Vec::new(), Vec::new());
        for (first, Part { content, pack, mentions, identities }) in parts {
            let entry = Arc::new(Entry { first, arrival, content });
            records.push(entry.to_record(&pack));
            entries.push((entry, mentions, identities));
        }
        store.log.append(&records)?;
        let writes = store.change_state(|state| {
            let mut changes = Changes::default();
            for ((entry, mentions, identities), record) in entries.into_iter().zip(&records) {
                state.count(&entry, &mut changes);
                state.index(entry, &mentions, &identities, record.bytes.len());
            }
            state.writes(changes)
        });
        store.wake();
        store.disk.write(writes)
    }
}
