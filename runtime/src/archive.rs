//! The log, as a repair or a trial reads it and writes to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bdpl_compiler::{Plan, Streams, TimeSource};
use bdpl_engine::{
    Archive, Correction, Cut, Found, HistoricAnswer, HistoricRequest, Input, Notice, Published, Revisions,
};
use bdpl_event::{Event, Stamp, Term, Time};
use bdpl_governance::{Mode, Policy};
use bdpl_sparql::Fault;
use bdpl_storage::{Derivation, Logged, Position, Search, Store, Stored, Subject, WriteBatch};
use bdpl_tasks::Instant;
use itertools::Itertools;

use crate::definition::Start;
use crate::error::{Result, RuntimeError};
use crate::history::{Answers, HistoryReader, Viewpoint};
use crate::placement::WorkerId;

/// The number of corrections in one commit.
const MOST_COMMITTED: usize = 2048;
/// For how long a query that catches up keeps its results back.
const PATIENCE: Duration = Duration::from_millis(200);

/// Which stored events a query sees.
pub(crate) struct Coverage {
    /// It sees all that arrived after this place.
    pub rank: Position,
    /// Of what arrived before, it sees what these give it, on the streams whose past its owner may read.
    pub pasts: Vec<Start>,
    /// See [`Repair::opened`](bdpl_engine::Repair::opened).
    pub opened: BTreeMap<String, Position>,
    /// The streams' start offsets count as they were at this position.
    pub start_offsets_at: Position,
}

pub(crate) struct LogArchive<'a> {
    pub store: &'a Store,
    pub plan: &'a Plan,
    pub coverage: &'a Coverage,
    /// The worker has come this far. The log may have more, which does no harm to a query in the order of time.
    pub place: Position,
    /// The position after the log's end when the round began.
    pub end: Position,
    pub history: &'a mut HistoryReader,
    /// There are none unless the query's answers are committed.
    pub answers: Option<&'a mut Answers>,
    pub notices: &'a mut Vec<Notice>,
    /// It is told the place of each event.
    pub progress: &'a dyn Fn(Position),
    pub last_published: Instant,
}

/// An event's place in the order of arrival. A worker's result has that of its cause.
pub(crate) fn place_of(Stored { position, logged, .. }: &Stored) -> Position {
    logged.derivation.as_ref().filter(|of| !WorkerId(of.worker).is_repair()).map_or(*position, |of| of.cause)
}

/// Whether a query's owner may read what a stream had before the query was registered.
pub(crate) fn may_go_back(plan: &Plan, policy: &Policy, stream: &Term) -> bool {
    plan.owner.as_ref().is_none_or(|owner| policy.allows(owner, Mode::Read, stream.text()))
}

/// Gives those of these streams that have had an event.
pub(crate) fn streams_in(store: &Store, streams: &Streams) -> Vec<Term> {
    match streams.listed() {
        Some(listed) => listed.to_vec(),
        None => store.streams().into_iter().map(|(stream, _)| stream).collect(),
    }
}

impl LogArchive<'_> {
    /// The time of the last result that a release before the order of time has published for the query's id.
    pub fn last_unstamped_result(&self) -> Result<Option<Time>> {
        let search =
            self.search(&self.plan.writes(), Subject::UnstampedResults, Time::NEVER..=Time::FOREVER, 0);
        let mut last = None;
        for found in self.store.in_order(search) {
            let (stamp, stored) = found?;
            if stored.logged.derivation.is_some_and(|of| of.query.text() == self.plan.id) {
                last = Some(stamp.time);
            }
        }
        Ok(last)
    }

    /// Commits the answers that no correction has taken along.
    pub fn commit_answers(&mut self) -> Result<()> {
        if self.answers.as_ref().is_some_and(|answers| answers.has_new()) {
            self.commit(Vec::new())
        } else {
            Ok(())
        }
    }

    fn search(
        &self,
        streams: &Streams,
        subject: Subject,
        times: RangeInclusive<Time>,
        after: Position,
    ) -> Search {
        let start_offsets_at = self.coverage.start_offsets_at;
        Search {
            streams: streams_in(self.store, streams),
            subject,
            times,
            positions: after + 1..self.end,
            start_offsets_at,
        }
    }

    fn viewpoint(&self, request: &HistoricRequest, own_from: Time) -> Result<Viewpoint> {
        let before = match (self.plan.time, request.at()) {
            (TimeSource::Event, _) => self.end,
            (TimeSource::Arrival, Cut { time, place: Cut::TIMER }) => self.store.position_at(time)? + 1,
            (TimeSource::Arrival, Cut { place, .. }) => place,
        };
        Ok(Viewpoint { before, start_offsets_at: self.coverage.start_offsets_at, own_from })
    }

    fn commit(&mut self, events: Vec<Logged>) -> Result<()> {
        let worker = WorkerId::of_repair(self.coverage.rank);
        // If a try fails after it reached the disk, the next finds its events there and leaves them out.
        self.history.retry(|| {
            let mut batch = WriteBatch::default().events(events.clone());
            if let Some(answers) = &self.answers {
                batch = answers.add_new_to(batch, worker, self.store.end());
            }
            self.history.context.commit(batch)
        })?;
        if let Some(answers) = &mut self.answers {
            answers.forget_new();
        }
        Ok(())
    }
}

impl<'a> Archive<'a> for LogArchive<'a> {
    type Error = RuntimeError;

    fn inputs(&self, times: RangeInclusive<Time>, terms: Option<&[Term]>) -> Found<'a, Input, RuntimeError> {
        let Self { store, plan, coverage, place: present, .. } = *self;
        let subject = match plan.time {
            TimeSource::Event => Subject::Events(terms.map(<[_]>::to_vec)),
            TimeSource::Arrival => Subject::Arrivals,
        };
        // From each of these times on, more of the log is covered.
        let firsts =
            coverage.pasts.iter().map(|past| past.first_time()).chain([Time::NEVER]).sorted().dedup();
        let mut searches = Vec::new();
        for (first, end) in firsts.chain([Time(Time::FOREVER.0 + 1)]).tuple_windows() {
            let pasts = coverage.pasts.iter().filter(|past| past.first_time() <= first);
            let after = pasts.map(|past| past.after).fold(coverage.rank, Position::min);
            let times = first.max(*times.start())..=Time(end.0 - 1).min(*times.end());
            searches.push((self.search(&plan.reads, subject.clone(), times, after), after));
        }
        let policy = self.history.policy().clone();
        let is_trial = self.history.is_trial;
        let input = move |(stamp, stored): (Stamp, Stored), after: Position| {
            let Logged { event, derivation, is_named_only, .. } = &stored.logged;
            let of_same_source =
                derivation.as_ref().is_some_and(|of| of.is_by_arrival == (plan.time == TimeSource::Arrival));
            let place = if of_same_source { place_of(&stored) } else { stored.position };
            let is_own = !is_trial && derivation.as_ref().is_some_and(|of| of.query.text() == plan.id);
            let is_covered = place
                > after.max(coverage.opened.get(event.stream().text()).copied().unwrap_or(0))
                && (place > coverage.rank || may_go_back(plan, &policy, event.stream()))
                && (plan.time == TimeSource::Event || place <= present);
            let is_own_time = event.own_stamp().is_some_and(|own| own.time == stamp.time);
            let arrival = if is_own_time { event.time() } else { stamp.time };
            (is_covered && !is_own).then(|| Input {
                event: event.clone(),
                stamp,
                arrival,
                place,
                is_named_only: *is_named_only,
            })
        };
        let found = searches
            .into_iter()
            .flat_map(move |(search, after)| store.in_order(search).map_ok(move |found| (found, after)));
        Box::new(found.filter_map_ok(move |(found, after)| input(found, after)).map(|input| Ok(input?)))
    }

    fn results(
        &self,
        made: RangeInclusive<Time>,
        keys: Option<&[u64]>,
        after: u64,
    ) -> Found<'a, Published, RuntimeError> {
        let subject = Subject::Results(Term::string(&self.plan.id), keys.map(<[_]>::to_vec));
        let published = move |(stamp, stored): (Stamp, Stored)| {
            let is_new = stored.logged.derivation.is_some_and(|of| of.cause > after);
            is_new.then_some(Published { event: stored.logged.event, made: stamp.time })
        };
        let found = self.store.in_order(self.search(&self.plan.writes(), subject, made, after));
        Box::new(found.filter_map_ok(published).map(|published| Ok(published?)))
    }

    fn revisions(&self, result: &Event) -> Result<Revisions> {
        let mut revisions = Revisions { standing: None, next: 1 };
        while let Some(Stored { position, logged, .. }) =
            self.store.event_with(result.revised(revisions.next, false).id(), result.stream())?
            && position >= self.store.stream(result.stream()).start_offset()
        {
            let stands = !self.store.is_retracted(&logged, position, Position::MAX)?;
            revisions = Revisions { standing: stands.then_some(logged.event), next: revisions.next + 1 };
        }
        Ok(revisions)
    }

    fn answer(&mut self, request: &HistoricRequest, own_from: Time) -> Result<HistoricAnswer> {
        if let Some(answer) = self.answers.as_mut().and_then(|answers| answers.recall(request, 0)) {
            return Ok(answer);
        }
        let (answer, notice) = self.history.answer(request, self.viewpoint(request, own_from)?)?;
        self.notices.extend(notice);
        if let Some(answers) = &mut self.answers {
            answers.add(request, self.place, &answer);
        }
        Ok(answer)
    }

    fn remember(&mut self, result: &Event) -> Result<()> {
        if !self.plan.history().contains(result.stream()) {
            return Ok(());
        }
        // A trial sees the stored results of its id too.
        if !self.history.is_trial || self.store.position_of(result.id(), result.stream())?.is_none() {
            self.history.recent.add(result, self.plan.columns().is_some());
        }
        let most = self.history.context.settings.trial_bytes;
        if self.history.is_trial && self.history.recent.bytes() > most {
            return Err(Fault::TooMuchMemory(most).into());
        }
        Ok(())
    }

    fn look_ahead(&self) -> usize {
        if self.history.asks_other_store(self.plan) { self.history.look_ahead() } else { 0 }
    }

    fn prefetch(&mut self, requests: Vec<HistoricRequest>, own_from: Time) -> Result<()> {
        let foreseen = |request: HistoricRequest| {
            self.viewpoint(&request, own_from).map(|viewpoint| (request, viewpoint))
        };
        let foreseen = requests.into_iter().map(foreseen).collect::<Result<_>>()?;
        self.history.prefetch(foreseen, self.end - 1)
    }

    fn publish(&mut self, corrections: Vec<Correction>) -> Result<()> {
        let query = Term::string(&self.plan.id);
        let Self { plan, coverage, place, .. } = *self;
        let logged = |Correction { event, provenance, round }| {
            let derivation = Derivation {
                worker: WorkerId::of_repair(coverage.rank).0,
                query: query.clone(),
                cause: place,
                made: provenance.as_ref().map(|provenance| provenance.made),
                key: provenance.and_then(|provenance| provenance.key),
                round,
                is_by_arrival: plan.time == TimeSource::Arrival,
            };
            Logged::new(event, Some(derivation), plan.columns().is_some())
        };
        for some in &corrections.into_iter().map(logged).chunks(MOST_COMMITTED) {
            self.history.cancellation.check()?;
            self.commit(some.collect())?;
        }
        Ok(())
    }

    fn is_impatient(&mut self) -> bool {
        let is_due = self.last_published.elapsed() > PATIENCE;
        if is_due {
            self.last_published = Instant::now();
        }
        is_due
    }

    fn notify(&mut self, notice: Notice) -> Result<()> {
        self.notices.push(notice);
        Ok(())
    }

    fn go_on(&mut self, place: u64) -> Result<()> {
        (self.progress)(place);
        Ok(self.history.cancellation.check()?)
    }
}
