use bdpl_event::{Event, Quad, Term, Triple};
use bdpl_sparql::{Graphs, IN_UNION, Lookup, Source, Stream, union_stream};
use foldhash::{HashMap, HashSet};

use crate::quads::{Graph, Quads, Within};

/// Static data and events, in memory.
#[derive(Debug, Default)]
pub struct History {
    statics: Quads,
    events: Quads,
}

/// What one evaluation may see of a [`History`].
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Only events whose position is below this.
    pub before: u64,
    /// Only events of these streams. `None` is all.
    pub streams: Option<Vec<Term>>,
    /// SPARQL's FROM: the graphs whose union is the default graph, in place of all static ones.
    pub from: Option<Vec<Term>>,
    /// SPARQL's FROM NAMED: the graphs that GRAPH ranges over, in place of all.
    pub from_named: Option<Vec<Term>>,
}

/// A [`History`] within a [`Scope`], as SPARQL reads it.
#[derive(Debug)]
pub struct View<'a> {
    history: &'a History,
    scope: Scope,
}

type Found<'a> = Box<dyn Iterator<Item = (&'a Triple, &'a Graph)> + 'a>;

impl History {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add_static(&mut self, quads: impl IntoIterator<Item = Quad>) {
        let mut graphs: Vec<(Option<Term>, Vec<Triple>)> = Vec::new();
        let (mut numbers, mut seen) = (HashMap::default(), HashSet::default());
        for Quad { triple, graph } in quads {
            let number = *numbers.entry(graph.clone()).or_insert(graphs.len());
            if number == graphs.len() {
                graphs.push((graph, Vec::new()));
            }
            if seen.insert((number, triple.clone())) {
                graphs[number].1.push(triple);
            }
        }
        graphs.into_iter().for_each(|(name, triples)| self.statics.add(name, None, triples));
    }

    /// Positions must ascend.
    pub fn add_event(&mut self, event: &Event, position: u64) {
        self.events.add(
            Some(event.id().clone()),
            Some((event.stream().clone(), position)),
            event.triples().iter().cloned(),
        );
    }

    /// Goes back to before the event at `position`, as when an earlier state of the engine is restored.
    pub fn forget_events_from(&mut self, position: u64) {
        let is_earlier = |graph: &Graph| graph.event.as_ref().is_some_and(|event| event.1 < position);
        self.events.truncate(self.events.graphs().partition_point(is_earlier));
    }

    pub fn view(&self, scope: Scope) -> View<'_> {
        View { history: self, scope }
    }
}

impl View<'_> {
    fn sees(&self, graph: &Graph) -> bool {
        let Scope { before, streams, .. } = &self.scope;
        graph.event.as_ref().is_none_or(|(stream, position)| {
            position < before && streams.as_ref().is_none_or(|streams| streams.contains(stream))
        })
    }

    fn lists(&self, graph: &Graph) -> bool {
        graph
            .name
            .as_ref()
            .is_some_and(|name| self.scope.from_named.as_ref().is_none_or(|listed| listed.contains(name)))
    }

    fn both(&self) -> [&Quads; 2] {
        [&self.history.statics, &self.history.events]
    }

    fn in_graph<'a>(&'a self, terms: &[Option<Term>; 3], name: &Term) -> Found<'a> {
        let (found, name) =
            (self.both().map(|quads| quads.candidates(terms, Within::Name(name))), name.clone());
        Box::new(
            found
                .into_iter()
                .flatten()
                .filter(move |(_, graph)| graph.name.as_ref() == Some(&name) && self.sees(graph)),
        )
    }

    fn in_stream<'a>(&'a self, terms: &[Option<Term>; 3], stream: Term) -> Found<'a> {
        let found = self.history.events.candidates(terms, Within::Stream(&stream));
        Box::new(found.filter(move |(_, graph)| self.is_of(graph, &stream)))
    }

    fn is_of(&self, graph: &Graph, stream: &Term) -> bool {
        graph.event.as_ref().is_some_and(|event| event.0 == *stream) && self.sees(graph)
    }

    fn in_all_named<'a>(&'a self, terms: &[Option<Term>; 3]) -> Stream<'a, Quad> {
        let found = self.both().map(|quads| quads.candidates(terms, Within::Any)).into_iter().flatten();
        // A name that was given twice is one graph.
        let is_split =
            |name: &Term| self.both().into_iter().flat_map(|quads| quads.graphs_named(name)).nth(1).is_some();
        let mut seen = HashSet::default();
        let found = found.filter(move |(triple, graph)| {
            self.lists(graph)
                && self.sees(graph)
                && (!graph.name.as_ref().is_some_and(is_split) || seen.insert((*triple, &graph.name)))
        });
        Box::new(found.map(|(triple, graph)| Ok(Quad { triple: triple.clone(), graph: graph.name.clone() })))
    }

    /// The triples that say which events a stream's union is made of.
    fn members<'a>(&'a self, id: Option<&Term>, stream: Term, union: Term) -> Stream<'a, Quad> {
        let events = &self.history.events;
        let graphs: Box<dyn Iterator<Item = &Graph>> = match id {
            Some(id) => Box::new(events.graphs_named(id)),
            None => Box::new(events.graphs().iter()),
        };
        let names = distinct(
            graphs.filter(move |graph| self.is_of(graph, &stream)).filter_map(|graph| graph.name.as_ref()),
        );
        Box::new(names.map(move |name| {
            Ok(Quad { triple: Triple::new(name, &IN_UNION, &IN_UNION), graph: Some(union.clone()) })
        }))
    }
}

impl Source for View<'_> {
    fn candidates(&self, Lookup { terms, graphs }: &Lookup) -> Stream<'_, Quad> {
        let (found, graph): (Found<'_>, _) = match (graphs, &self.scope.from) {
            (Graphs::AllNamed, _) => return self.in_all_named(terms),
            (Graphs::Default, None) => (Box::new(self.history.statics.candidates(terms, Within::Any)), None),
            (Graphs::Default, Some(names)) => {
                let found: Vec<Found<'_>> = names.iter().map(|name| self.in_graph(terms, name)).collect();
                (Box::new(found.into_iter().flatten()), None)
            }
            (Graphs::Named(name), _) => match union_stream(name) {
                Some(stream) if terms[1].as_ref() == Some(&IN_UNION) => {
                    return self.members(terms[0].as_ref(), stream, name.clone());
                }
                Some(stream) => (self.in_stream(terms, stream), Some(name.clone())),
                None => (
                    Box::new(self.in_graph(terms, name).filter(|(_, graph)| self.lists(graph))),
                    Some(name.clone()),
                ),
            },
        };
        Box::new(
            distinct(found.map(|(triple, _)| triple))
                .map(move |triple| Ok(Quad { triple: triple.clone(), graph: graph.clone() })),
        )
    }

    fn estimate(&self, Lookup { terms, graphs }: &Lookup) -> usize {
        let History { statics, events } = self.history;
        let in_both = |within| statics.estimate(terms, within) + events.estimate(terms, within);
        match graphs {
            Graphs::Default if self.scope.from.is_none() => statics.estimate(terms, Within::Any),
            Graphs::Default | Graphs::AllNamed => in_both(Within::Any),
            Graphs::Named(name) => match union_stream(name) {
                Some(_) if terms[1].as_ref() == Some(&IN_UNION) => {
                    terms[0].as_ref().map_or(events.graphs().len(), |_| 1)
                }
                Some(stream) => events.estimate(terms, Within::Stream(&stream)),
                None => in_both(Within::Name(name)),
            },
        }
    }

    fn graph_names(&self) -> Stream<'_, Term> {
        let graphs = self
            .both()
            .into_iter()
            .flat_map(Quads::graphs)
            .filter(|graph| self.lists(graph) && self.sees(graph));
        Box::new(distinct(graphs.filter_map(|graph| graph.name.as_ref())).cloned().map(Ok))
    }
}

fn distinct<T: Copy + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::default();
    items.filter(move |item| seen.insert(*item))
}
