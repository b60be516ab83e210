//! Runs many queries on several threads, with the results and the order of one.

use std::collections::{HashSet, VecDeque};

use bdpl_compiler::Streams;
use bdpl_engine::{Engine, Stats, Step};
use bdpl_event::{Event, Time};

use super::Runner;
use crate::Query;
use crate::driver::Outcome;

/// [`Runner`]s that each have some of the queries, and all get every event.
///
/// It works on events in batches, so outcomes come later than their events. Each method gives them to `take`, and stops at its error.
#[derive(Debug)]
pub struct Team {
    members: Vec<Member>,
    batch: Vec<(Event, Time)>,
}

#[derive(Debug)]
struct Member {
    runner: Runner,
    /// How many of the batch it has been given.
    given: usize,
    ready: VecDeque<(Step, Outcome)>,
    /// Whether it has no more outcomes than those.
    is_done: bool,
}

const BATCH: usize = 1024;
/// A member waits for the others once it has this many outcomes, which bounds their memory.
const MOST_READY: usize = 16 << 10;
const QUERIES_PER_THREAD: usize = 32;

impl Team {
    /// With the queries and the static data of a runner that has had no event.
    ///
    /// `None` if one thread will do, or must: a query can see a derived event, reads stored events, asks a SERVICE, or may
    /// need [another pass](Runner::foresee).
    pub fn new(runner: &Runner, threads: usize) -> Option<Self> {
        let count = threads.min(runner.queries.len() / QUERIES_PER_THREAD);
        if count < 2 || !are_independent(&runner.queries) {
            return None;
        }
        let member = |number: usize| {
            let mut engine = Engine::new(runner.limits);
            engine.set_budget(runner.budget.clone());
            let mut queries = Vec::new();
            for (rank, query) in (1..).zip(&runner.queries).skip(number).step_by(count) {
                engine.add_ranked(query.clone(), rank).ok()?;
                queries.push(query.clone());
            }
            let mut runner = Runner {
                engine,
                queries,
                limits: runner.limits,
                budget: runner.budget.clone(),
                history: runner.history.only_static(),
                services: super::Services::default(),
                recorded: Some(HashSet::new()),
            };
            runner.share_statics();
            runner.tell_engine_of_history();
            Some(Member { runner, given: 0, ready: VecDeque::new(), is_done: true })
        };
        Some(Self { members: (0..count).map(member).collect::<Option<_>>()?, batch: Vec::new() })
    }

    /// As [`Runner::push_arrived`].
    pub fn push<E>(
        &mut self,
        event: Event,
        arrival: Time,
        take: impl FnMut(Outcome) -> Result<(), E>,
    ) -> Result<(), E> {
        self.batch.push((event, arrival));
        if self.batch.len() < BATCH { Ok(()) } else { self.flush(take) }
    }

    /// As [`Runner::advance`] or, with no time, [`Runner::finish`].
    pub fn end<E>(
        &mut self,
        until: Option<Time>,
        mut take: impl FnMut(Outcome) -> Result<(), E>,
    ) -> Result<(), E> {
        self.flush(&mut take)?;
        for Member { runner, .. } in &mut self.members {
            match until {
                Some(time) => runner.engine.advance(time),
                None => runner.engine.finish(),
            }
        }
        self.flush(take)
    }

    /// Gives the outcomes of all events so far.
    pub fn flush<E>(&mut self, mut take: impl FnMut(Outcome) -> Result<(), E>) -> Result<(), E> {
        self.members.iter_mut().for_each(|member| member.is_done = false);
        while self.members.iter().any(|member| !member.is_done) {
            let batch = &self.batch;
            let mut members = self.members.iter_mut().filter(|member| !member.is_done);
            std::thread::scope(|scope| {
                let own = members.next();
                for member in members {
                    #[expect(
                        clippy::disallowed_methods,
                        reason = "the scope passes a panic on to the caller"
                    )]
                    scope.spawn(|| member.work(batch));
                }
                if let Some(member) = own {
                    member.work(batch);
                }
            });
            std::iter::from_fn(|| self.next_outcome()).try_for_each(&mut take)?;
        }
        self.batch.clear();
        self.members.iter_mut().for_each(|member| member.given = 0);
        Ok(())
    }

    /// `peak_waiting` and `live_events` are sums over the threads, and so may be more than one runner counts.
    pub fn stats(&self) -> Stats {
        self.members.iter().map(|member| member.runner.stats()).fold(Stats::default(), Stats::beside)
    }

    /// `None` also if a member that has none ready may yet have an earlier one. That one sorts first.
    fn next_outcome(&mut self) -> Option<Outcome> {
        let with_more = self.members.iter_mut().filter(|member| !member.is_done || !member.ready.is_empty());
        let first = with_more.min_by_key(|member| member.ready.front().map(|(step, _)| *step))?;
        first.ready.pop_front().map(|(_, outcome)| outcome)
    }
}

impl Member {
    fn work(&mut self, batch: &[(Event, Time)]) {
        while !self.is_done && self.ready.len() < MOST_READY {
            if let Some(outcome) = self.runner.poll() {
                self.ready.push_back((self.runner.engine.step(), outcome));
            } else if let Some((event, arrival)) = batch.get(self.given) {
                self.runner.engine.push(event.clone(), *arrival);
                self.given += 1;
            } else {
                self.is_done = true;
            }
        }
    }
}

fn are_independent(queries: &[Query]) -> bool {
    let mut written = HashSet::new();
    for query in queries.iter().filter(|query| query.columns().is_none()) {
        let Streams::Only(streams) = query.writes() else { return false };
        written.extend(streams);
    }
    queries.iter().all(|query| {
        let is_deaf = |streams: &[_]| streams.iter().all(|stream| !written.contains(stream));
        query.reads.listed().map_or(written.is_empty(), is_deaf)
            && !(0..query.nodes.len()).any(|node| query.needs_foresight(node))
            && query.historic.as_ref().is_none_or(|historic| {
                historic.streams == Streams::NONE
                    && bdpl_sparql::algebra::endpoints(&historic.pattern).next().is_none()
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copies(count: usize, text: &str) -> Runner {
        Runner::new((0..count).map(|number| crate::compile(&format!("q{number}"), text).unwrap())).unwrap()
    }

    #[test]
    fn queries_that_can_see_derived_events_stay_together() {
        let reading = |stream: &str| {
            let own = format!("<{}stream>", bdpl_event::vocab::TYPES);
            let text = format!("CONSTRUCT {{ <x:a> <x:p> 1 }} WHERE {{ EVENT ?a {{ ?x {own} {stream} }} }}");
            Team::new(&copies(64, &text), 2).is_some()
        };
        let derived = bdpl_event::vocab::stream_named("q7").to_string();
        assert_eq!([reading("<x:s>"), reading("?any"), reading(&derived)], [true, false, false]);
    }

    #[test]
    fn more_outcomes_than_a_member_holds_come_in_order() {
        let mut runner = copies(96, "SELECT ?v { EVENT ?a { ?x <x:p> ?v } }");
        let mut team = Team::new(&runner, 3).unwrap();
        let text = String::from_iter((0..700).map(|n| format!("<x:{n}> {{ <x:{n}> <x:p> {n} }}")));
        let (mut alone, mut together) = (Vec::new(), Vec::new());
        let show = |outcome| match outcome {
            Outcome::Row { query, values } => (query.id.clone(), values),
            other => panic!("{other:?}"),
        };
        for event in crate::parse_events(bdpl_event::EventFormat::TriG, "s", &text).unwrap() {
            alone.extend(runner.push(event.clone()).map(show));
            team.push(event, Time::EPOCH, |_| Err(())).unwrap();
        }
        let take = |outcome| {
            together.push(show(outcome));
            Ok::<_, ()>(())
        };
        team.end(None, take).unwrap();
        assert!(alone.len() > 3 * MOST_READY && together == alone);
    }
}
