//! Time flows through derived streams: a clock follows the streams that its queries read, and those that their writers read.

use std::sync::Arc;

use bdpl_compiler::{Streams, TimeSource};
use bdpl_event::{Span, Term};
use foldhash::{HashMap, HashSet};

/// A query's owner. `None` is the administrator.
pub(crate) type Owner = Option<Arc<str>>;

/// What moves a clock. Queries with the same source can share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClockSource {
    /// The streams that the pattern and the historic part name, sorted.
    pub named: Vec<Term>,
    pub reads_all: bool,
    pub time: TimeSource,
    /// The least that the queries wait.
    pub lateness: Span,
    /// Whether the queries have only EVERY, and so go by the wall clock.
    pub follows_wall: bool,
    pub owner: Owner,
    /// Whether the authorizer must show each event to the owner.
    pub is_screened: bool,
}

/// A query, as the readers of its results see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Writer {
    pub source: ClockSource,
    /// Whether a result that lies just before a time is decided only once the clock has passed that time.
    pub decides_late: bool,
}

/// All that a clock follows, directly or through other queries.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Upstream {
    pub streams: Vec<Followed>,
    /// The owners of the queries that name no stream.
    pub all_for: Vec<Owner>,
    pub follows_wall: bool,
    /// The greatest LATENESS on the way.
    pub lateness: Span,
    /// A nanosecond for each writer that [decides late](Writer::decides_late).
    pub margin: Span,
    /// It is greater for a reader than for its writers, and the same for all in a cycle.
    pub level: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Followed {
    pub stream: Term,
    /// The stream that the clock's own queries read, and that this one leads to.
    pub via: Term,
    pub has_writer: bool,
}

/// The writers of each stream, each with the number of its queries. `None` stands for a stream that a variable names.
#[derive(Debug, Default)]
pub(crate) struct Flows(HashMap<Option<Term>, HashMap<Writer, usize>>);

impl Flows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts a query in or out. Gives the streams whose readers must be looked at again.
    pub fn count(&mut self, writes: &Streams, writer: &Writer, is_added: bool) -> Vec<Option<Term>> {
        let mut streams =
            writes.listed().map_or(vec![None], |streams| streams.iter().cloned().map(Some).collect());
        streams.retain(|stream| {
            let writers = self.0.entry(stream.clone()).or_default();
            let count = writers.entry(writer.clone()).or_default();
            *count = if is_added { *count + 1 } else { count.saturating_sub(1) };
            let has_changed = *count == usize::from(is_added);
            writers.retain(|_, count| *count > 0);
            if writers.is_empty() {
                self.0.remove(stream);
            }
            has_changed
        });
        streams
    }

    pub fn upstream_of(&self, source: &ClockSource) -> Upstream {
        let mut upstream = Upstream::default();
        let mut seen = HashSet::default();
        let mut writers: HashSet<&Writer> = HashSet::default();
        let mut waiting: Vec<(&ClockSource, Option<Term>)> = vec![(source, None)];
        while let Some((reader, via)) = waiting.pop() {
            upstream.lateness = upstream.lateness.max(reader.lateness);
            upstream.follows_wall |= reader.follows_wall;
            if reader.reads_all && !upstream.all_for.contains(&reader.owner) {
                upstream.all_for.push(reader.owner.clone());
            }
            for stream in reader.named.iter().filter(|stream| seen.insert(*stream)) {
                let via = via.clone().unwrap_or_else(|| stream.clone());
                let mut has_writer = false;
                for writer in self.writers_of(stream, reader) {
                    has_writer = true;
                    if writers.insert(writer) {
                        upstream.margin.0 +=
                            i128::from(writer.decides_late && source.time == TimeSource::Event);
                        waiting.push((&writer.source, Some(via.clone())));
                    }
                }
                upstream.streams.push(Followed { stream: stream.clone(), via, has_writer });
            }
        }
        upstream.level = writers.len() as u32;
        upstream
    }

    /// Results that go by another source of time than their reader come to it as any input does.
    fn writers_of<'a>(
        &'a self,
        stream: &Term,
        reader: &'a ClockSource,
    ) -> impl Iterator<Item = &'a Writer> + use<'a> {
        let of = |stream: Option<Term>| self.0.get(&stream).into_iter().flat_map(HashMap::keys);
        let by_variable = of(None).filter(|writer| writer.source.owner == reader.owner);
        of(Some(stream.clone())).chain(by_variable).filter(|writer| writer.source.time == reader.time)
    }
}
